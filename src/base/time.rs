//! Time on a trace's one clock. Its arithmetic saturates, so no time in a damaged file can overflow.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub, SubAssign};

/// A length of time, exact to the nanosecond. A difference of two instants may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(i64);

/// A moment on the trace's clock. Readers convert each timestamp once, as they read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(i64);

pub const fn nanos(count: i64) -> Duration {
    Duration(count)
}

pub const fn micros(count: i64) -> Duration {
    Duration(count.saturating_mul(1_000))
}

pub const fn millis(count: i64) -> Duration {
    Duration(count.saturating_mul(1_000_000))
}

pub const fn secs(count: i64) -> Duration {
    Duration(count.saturating_mul(1_000_000_000))
}

pub const fn days(count: i64) -> Duration {
    secs(count.saturating_mul(86_400))
}

/// `part / whole`, or 0 when there is no whole.
pub fn ratio(part: Duration, whole: Duration) -> f64 {
    if whole.is_positive() { part.0 as f64 / whole.0 as f64 } else { 0.0 }
}

/// What one of this machine's clocks reads now.
pub fn read_clock(clock: rustix::time::ClockId) -> Duration {
    let time = rustix::time::clock_gettime(clock);
    secs(time.tv_sec) + nanos(time.tv_nsec)
}

impl Duration {
    pub const ZERO: Self = Self(0);

    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e9).round() as i64)
    }

    pub const fn nanos(self) -> i64 {
        self.0
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as i64)
    }

    /// The mean of `count` things that took this long together.
    pub fn per(self, count: usize) -> Self {
        self / count.max(1) as i64
    }

    pub fn abs(self) -> Self {
        Self(self.0.saturating_abs())
    }

    pub fn is_positive(self) -> bool {
        self.0 > 0
    }

    /// Zero in place of a negative length.
    pub fn or_zero(self) -> Self {
        self.max(Self::ZERO)
    }
}

impl Instant {
    pub const ZERO: Self = Self(0);
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    /// The moment `count` nanoseconds after the clock's zero.
    pub const fn from_nanos(count: i64) -> Self {
        Self(count)
    }

    pub fn since_zero(self) -> Duration {
        Duration(self.0)
    }

    /// The nanoseconds since the clock's zero.
    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// The seconds since the clock's zero.
    pub fn seconds(self) -> f64 {
        self.since_zero().seconds()
    }
}

/// Lets a duration be added to a type, and taken from it.
macro_rules! moves_by_durations {
    ($time:ident) => {
        impl Add<Duration> for $time {
            type Output = Self;

            fn add(self, length: Duration) -> Self {
                Self(self.0.saturating_add(length.0))
            }
        }

        impl Sub<Duration> for $time {
            type Output = Self;

            fn sub(self, length: Duration) -> Self {
                Self(self.0.saturating_sub(length.0))
            }
        }

        impl AddAssign<Duration> for $time {
            fn add_assign(&mut self, length: Duration) {
                *self = *self + length;
            }
        }

        impl SubAssign<Duration> for $time {
            fn sub_assign(&mut self, length: Duration) {
                *self = *self - length;
            }
        }
    };
}

moves_by_durations!(Duration);
moves_by_durations!(Instant);

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }
}

impl Neg for Duration {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.saturating_neg())
    }
}

impl Mul<Duration> for i64 {
    type Output = Duration;

    fn mul(self, length: Duration) -> Duration {
        Duration(self.saturating_mul(length.0))
    }
}

impl Div<i64> for Duration {
    type Output = Self;

    fn div(self, parts: i64) -> Self {
        Self(self.0 / parts)
    }
}

impl Sum for Duration {
    fn sum<I: Iterator<Item = Self>>(lengths: I) -> Self {
        lengths.fold(Self::ZERO, Add::add)
    }
}

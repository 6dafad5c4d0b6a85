//! A length of time that may be known only within bounds, and how it is written.

use crate::base::words::time_s;
use serde::{Serialize, Serializer};
use std::fmt;

/// A table writes a range's low end in seconds, like its high end, from this many seconds on: it keeps two digits.
const MIN_IN_SECONDS: f64 = 0.1;

/// Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Unknown,
    About(f64),
    Between(f64, f64),
    UpTo(f64),
    AtLeast(f64),
}

impl Amount {
    /// The simplest amount that says "from `low` to `high`".
    pub fn between(low: f64, high: f64) -> Self {
        if time_s(low) == time_s(high) {
            return Self::About(high);
        }
        if low > 0.0 { Self::Between(low, high) } else { Self::UpTo(high) }
    }

    pub fn scaled(self, factor: f64) -> Self {
        match self {
            Self::Unknown => self,
            Self::About(time) => Self::About(time * factor),
            Self::Between(low, high) => Self::between(low * factor, high * factor),
            Self::UpTo(high) => Self::UpTo(high * factor),
            Self::AtLeast(low) => Self::AtLeast(low * factor),
        }
    }

    /// For a sentence, where one figure needs its "about".
    pub fn in_words(self) -> String {
        if let Self::About(_) = self { format!("about {self}") } else { self.to_string() }
    }

    /// For a narrow column: "0.64–1.91 s".
    pub fn tight(self) -> String {
        let Self::Between(low, high) = self else { return self.to_string() };
        let digits = |seconds: f64| time_s(seconds).trim_end_matches(char::is_alphabetic).trim_end().to_owned();
        let unit = |seconds: f64| time_s(seconds).rsplit(' ').next().map(str::to_owned);
        let low = if unit(low) == unit(high) {
            digits(low)
        } else if low >= MIN_IN_SECONDS {
            format!("{low:.2}")
        } else {
            time_s(low)
        };
        format!("{low}–{}", time_s(high))
    }
}

/// "3.10 s", "900 ms to 1.60 s", "up to 2.00 s", "at least 1.00 s" or "unknown".
impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Unknown => write!(out, "unknown"),
            Self::About(time) => write!(out, "{}", time_s(time)),
            Self::Between(low, high) => write!(out, "{} to {}", time_s(low), time_s(high)),
            Self::UpTo(high) => write!(out, "up to {}", time_s(high)),
            Self::AtLeast(low) => write!(out, "at least {}", time_s(low)),
        }
    }
}

/// Templates take an amount as its text.
impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

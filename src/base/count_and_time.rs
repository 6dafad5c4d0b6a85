//! How many events there are, and how long they take in all.

use super::Duration;

/// How many there were of something, and how long they took together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CountAndTime {
    pub count: usize,
    pub time: Duration,
}

impl CountAndTime {
    pub fn add(&mut self, time: Duration) {
        self.count += 1;
        self.time += time;
    }

    pub fn mean(self) -> Duration {
        self.time.per(self.count)
    }
}

impl FromIterator<Duration> for CountAndTime {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut sum = Self::default();
        for time in times {
            sum.add(time);
        }
        sum
    }
}

impl std::iter::Sum for CountAndTime {
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        sums.fold(Self::default(), |all, one| Self {
            count: all.count.saturating_add(one.count),
            time: all.time + one.time,
        })
    }
}

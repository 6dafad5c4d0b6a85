//! How many events there are, and how long they take in all.

use super::Duration;

/// A number of events, and their total duration.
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
        sums.fold(Self::default(), |total, sum| Self {
            count: total.count.saturating_add(sum.count),
            time: total.time + sum.time,
        })
    }
}

//! Order statistics of small samples, and sums by key.

use super::{CountAndTime, Duration, ratio};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// Scales a median absolute deviation to a normal distribution's standard deviation.
const MAD_TO_DEVIATION: f64 = 1.4826;

/// The value that `share` (0 to 1) of the values lie under, without interpolation. Zero if there are no values.
pub fn quantile<T: Copy + Default + Ord>(values: impl IntoIterator<Item = T>, share: f64) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return T::default() };
    *values.select_nth_unstable((last as f64 * share).round() as usize).1
}

/// The middle value. Of two middle values it is the upper, so the median is always one of the values.
pub fn median<T: Copy + Default + Ord>(values: impl IntoIterator<Item = T>) -> T {
    quantile(values, 0.5)
}

/// The median as a user would work it out from a pasted log: of two middle values, their mean.
pub fn interpolated_median(mut lengths: Vec<Duration>) -> Duration {
    lengths.sort_unstable();
    let at = |place: usize| lengths.get(place).copied().unwrap_or_default();
    (at(lengths.len().saturating_sub(1) / 2) + at(lengths.len() / 2)) / 2
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.into_iter().fold((0usize, 0.0), |(count, sum), value| (count + 1, sum + value));
    if count > 0 { Some(sum / count as f64) } else { None }
}

/// A robust standard deviation, from the median distance to the median.
pub fn spread(values: impl IntoIterator<Item = Duration> + Clone) -> Duration {
    let middle = median(values.clone());
    median(values.into_iter().map(|value| (value - middle).abs())).scaled(MAD_TO_DEVIATION)
}

/// `part / whole` of two counts, or 0 when there is no whole.
pub fn fraction(part: usize, whole: usize) -> f64 {
    if whole > 0 { part as f64 / whole as f64 } else { 0.0 }
}

/// How often each key occurs.
pub struct Counts<K>(FxHashMap<K, usize>);

impl<K: Eq + Hash> Counts<K> {
    pub fn of(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K: Eq + Hash> FromIterator<K> for Counts<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut counts = FxHashMap::default();
        for key in keys {
            *counts.entry(key).or_default() += 1;
        }
        Self(counts)
    }
}

/// A count of events and their total time, for each key.
#[derive(Clone, Debug)]
pub struct Tally<K>(FxHashMap<K, CountAndTime>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Copy + Ord + Hash> Tally<K> {
    pub fn add(&mut self, key: K, time: Duration) {
        self.0.entry(key).or_default().add(time);
    }

    pub fn add_sum(&mut self, key: K, sum: CountAndTime) {
        let entry = self.0.entry(key).or_default();
        *entry = [*entry, sum].into_iter().sum();
    }

    pub fn add_all(&mut self, other: &Self) {
        for (key, sum) in other.iter() {
            self.add_sum(key, sum);
        }
    }

    pub fn get(&self, key: K) -> CountAndTime {
        self.0.get(&key).copied().unwrap_or_default()
    }

    pub fn total(&self) -> CountAndTime {
        self.0.values().copied().sum()
    }

    /// How alike two tallies divide their time among the keys: 0 if they share no key, 1 if every key has the same
    /// share in both.
    pub fn likeness(&self, other: &Self) -> f64 {
        let total = self.total().time;
        let other_total = other.total().time;
        self.iter().map(|(key, sum)| ratio(sum.time, total).min(ratio(other.get(key).time, other_total))).sum()
    }

    /// Every key with its count and time, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (K, CountAndTime)> {
        self.0.iter().map(|(key, sum)| (*key, *sum))
    }

    /// Every key with its count and time, sorted by time from most to least.
    pub fn ranked(&self) -> Vec<(K, CountAndTime)> {
        let mut entries: Vec<(K, CountAndTime)> = self.iter().collect();
        entries.sort_by_key(|(key, sum)| (-sum.time, *key));
        entries
    }
}

impl<K: Copy + Ord + Hash> FromIterator<(K, Duration)> for Tally<K> {
    fn from_iter<I: IntoIterator<Item = (K, Duration)>>(items: I) -> Self {
        let mut tally = Self::default();
        for (key, time) in items {
            tally.add(key, time);
        }
        tally
    }
}

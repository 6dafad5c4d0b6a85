//! Order statistics of small samples, and sums by key.

use crate::trace::Nanos;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The value that `share` of the others lie under, or 0 for none.
pub fn quantile(values: impl IntoIterator<Item = Nanos>, share: f64) -> Nanos {
    let mut values: Vec<Nanos> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return 0 };
    *values.select_nth_unstable((last as f64 * share).round() as usize).1
}

pub fn median(values: impl IntoIterator<Item = Nanos>) -> Nanos {
    quantile(values, 0.5)
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.into_iter().fold((0usize, 0.0), |(count, sum), value| (count + 1, sum + value));
    (count > 0).then(|| sum / count as f64)
}

/// A robust standard deviation: the median distance from the median, scaled to match a normal distribution's.
pub fn spread(values: impl IntoIterator<Item = Nanos> + Clone) -> Nanos {
    let middle = median(values.clone());
    crate::trace::scaled(median(values.into_iter().map(|value| (value - middle).abs())), 1.4826)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub count: usize,
    pub time: Nanos,
}

/// Counts and times by key.
#[derive(Clone, Debug)]
pub struct Tally<K>(FxHashMap<K, Sum>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Clone + Ord + Hash> Tally<K> {
    pub fn add(&mut self, key: K, time: Nanos) {
        let sum = self.0.entry(key).or_default();
        *sum = Sum { count: sum.count + 1, time: sum.time.saturating_add(time) };
    }

    pub fn get(&self, key: &K) -> Sum {
        self.0.get(key).copied().unwrap_or_default()
    }

    pub fn total(&self) -> Sum {
        self.0.values().fold(Sum::default(), |all, sum| Sum {
            count: all.count + sum.count,
            time: all.time.saturating_add(sum.time),
        })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &Sum)> {
        self.0.iter()
    }

    /// The most time first.
    pub fn ranked(&self) -> Vec<(K, Sum)> {
        let mut all: Vec<(K, Sum)> = self.0.iter().map(|(key, sum)| (key.clone(), *sum)).collect();
        all.sort_by(|a, b| (b.1.time, &a.0).cmp(&(a.1.time, &b.0)));
        all
    }
}

impl<K: Clone + Ord + Hash> FromIterator<(K, Nanos)> for Tally<K> {
    fn from_iter<I: IntoIterator<Item = (K, Nanos)>>(items: I) -> Self {
        let mut tally = Self::default();
        items.into_iter().for_each(|(key, time)| tally.add(key, time));
        tally
    }
}

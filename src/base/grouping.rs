//! Sorts values into groups by a key.

use super::{Span, SpanSet};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The values of each key, in the order in which they come.
pub fn grouped<K: Eq + Hash, V>(pairs: impl Iterator<Item = (K, V)>) -> FxHashMap<K, Vec<V>> {
    let mut groups: FxHashMap<K, Vec<V>> = FxHashMap::default();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

/// The time that the spans of each key cover.
pub fn span_sets<K: Eq + Hash>(spans: impl Iterator<Item = (K, Span)>) -> FxHashMap<K, SpanSet> {
    grouped(spans).into_iter().map(|(key, spans)| (key, spans.into_iter().collect())).collect()
}

//! A set of ids, kept as runs of consecutive ones. Its size and cost do not depend on the ids that it leaves out.

use super::{Id, Ids};

#[derive(Clone, Default)]
pub struct IdRanges<I> {
    /// The runs in rising order, each with the number of ids in the runs before it. No two overlap.
    ranges: Vec<(Ids<I>, usize)>,
    len: usize,
}

/// Collects runs that come in any order, and joins those that overlap.
impl<I: Id> FromIterator<Ids<I>> for IdRanges<I> {
    fn from_iter<T: IntoIterator<Item = Ids<I>>>(ranges: T) -> Self {
        let mut sorted: Vec<Ids<I>> = ranges.into_iter().collect();
        sorted.sort_by_key(Ids::start);
        let mut set = Self { ranges: Vec::new(), len: 0 };
        for range in sorted {
            let start = set.ranges.last().map_or(range.start(), |(last, _)| last.end().max(range.start()));
            let new = Ids::between(start, range.end());
            if !new.is_empty() {
                set.ranges.push((new.clone(), set.len));
                set.len += new.len();
            }
        }
        set
    }
}

impl<I: Id> IdRanges<I> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn ranges(&self) -> impl Iterator<Item = Ids<I>> + Clone {
        self.ranges.iter().map(|(range, _)| range.clone())
    }

    pub fn iter(&self) -> impl Iterator<Item = I> + Clone {
        self.ranges().flatten()
    }

    /// How many ids of the set come before `id`, if the set holds it.
    pub fn position(&self, id: I) -> Option<usize> {
        let (range, before) = self.ranges.get(self.ranges.partition_point(|(range, _)| range.end() <= id))?;
        Some(before + id.index().checked_sub(range.start().index())?)
    }
}

#[cfg(test)]
mod tests {
    use super::IdRanges;
    use crate::base::{Id, Ids, id};

    id! { Row }

    #[test]
    fn overlapping_runs_hold_each_id_once_and_in_order() {
        let set: IdRanges<Row> = [7..9, 1..4, 5..5, 2..5, 2..3].into_iter().map(Ids::new).collect();
        assert_eq!(set.iter().map(Id::index).collect::<Vec<_>>(), [1, 2, 3, 4, 7, 8]);
        let positions: Vec<_> = (0..10).map(|id| set.position(Row::from(id))).collect();
        assert_eq!(positions, [None, Some(0), Some(1), Some(2), Some(3), None, None, Some(4), Some(5), None]);
    }
}

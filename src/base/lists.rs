//! Many short lists in one allocation, one for each id.

use super::{Id, Ids};
use rayon::prelude::{IntoParallelIterator, ParallelIterator};
use std::marker::PhantomData;

/// One list of `T` for each id of type `I`, the list's owner. All lists lie end to end in one vector.
#[derive(Clone, Debug)]
pub struct Lists<I, T> {
    /// The index in `items` at which each owner's list starts, and then the length of `items`.
    starts: Vec<u32>,
    items: Vec<T>,
    owner: PhantomData<I>,
}

impl<I: Id, T: Copy + Default> Lists<I, T> {
    /// Groups `(owner, item)` pairs into `owners` lists. The items of a list keep their order.
    pub fn group(owners: usize, pairs: impl Iterator<Item = (I, T)> + Clone) -> Self {
        // A counting sort. Owner `n` is counted at index `n + 2`, so that after the prefix sum `n + 1` holds its start.
        // Placing its items advances that entry to its end, which is the start of owner `n + 1`.
        let mut starts = vec![0u32; owners + 2];
        for (owner, _) in pairs.clone() {
            starts[owner.index() + 2] += 1;
        }
        for place in 2..starts.len() {
            starts[place] += starts[place - 1];
        }
        let mut items = vec![T::default(); starts[owners + 1] as usize];
        for (owner, item) in pairs {
            let next = &mut starts[owner.index() + 1];
            items[*next as usize] = item;
            *next += 1;
        }
        starts.pop();
        assert_eq!(starts[owners] as usize, items.len());
        Self { starts, items, owner: PhantomData }
    }

    pub fn owners(&self) -> Ids<I> {
        Ids::new(0..self.starts.len() - 1)
    }

    pub fn get(&self, owner: I) -> &[T] {
        &self.items[self.starts[owner.index()] as usize..self.starts[owner.index() + 1] as usize]
    }

    /// The number of items in the lists of some consecutive owners.
    pub fn count(&self, owners: &Ids<I>) -> usize {
        (self.starts[owners.end().index()] - self.starts[owners.start().index()]) as usize
    }

    /// Appends a list, and returns the id of its new owner.
    pub fn push(&mut self, list: &[T]) -> I {
        let owner = self.owners().end();
        self.items.extend(list);
        self.starts.push(self.items.len() as u32);
        owner
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Lists<I, U> {
        Lists { starts: self.starts, items: self.items.into_iter().map(convert).collect(), owner: PhantomData }
    }

    /// All lists, end to end.
    pub fn into_items(self) -> Vec<T> {
        self.items
    }

    /// Sorts each list on its own.
    pub fn sort_each<K: Ord>(&mut self, key: impl Fn(&T) -> K + Sync)
    where
        T: Send,
    {
        let mut rest = self.items.as_mut_slice();
        let lists = self.starts.windows(2).filter_map(|list| rest.split_off_mut(..(list[1] - list[0]) as usize));
        lists.collect::<Vec<_>>().into_par_iter().for_each(|list| list.sort_by_key(&key));
    }
}

/// Like `partition_point`, but searches outwards from `guess`. If the answer is near, that saves most of the cache
/// misses in a long list.
pub fn partition_near<T>(items: &[T], guess: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let mut low = guess.min(items.len());
    let mut high = low;
    let mut stride = 1;
    while low > 0 && !is_before(&items[low - 1]) {
        high = low - 1;
        low = low.saturating_sub(stride);
        stride *= 2;
    }
    while high < items.len() && is_before(&items[high]) {
        low = high + 1;
        high = (high + stride).min(items.len());
        stride *= 2;
    }
    low + items[low..high].partition_point(is_before)
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_guess_finds_the_partition() {
        let items: Vec<usize> = (0..40).collect();
        for wanted in 0..=40 {
            for guess in 0..45 {
                assert_eq!(super::partition_near(&items, guess, |item| *item < wanted), wanted);
            }
        }
    }
}

//! Tables stored one column at a time, and the typed ids that point into them.

use rayon::prelude::*;
use std::ops::Range;

/// Declares an index into one of a trace's lists.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

/// Declares a row of timed events, and a table that keeps each of its fields in a column.
macro_rules! columns {
    ($(#[$doc:meta])* $table:ident of $row:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $row {
            pub span: $crate::trace::Span,
            $($(#[$field_doc])* pub $field: $kind,)*
        }

        #[derive(Debug, Default)]
        pub struct $table {
            pub span: Vec<$crate::trace::Span>,
            $(pub $field: Vec<$kind>,)*
        }

        // Not every table is used in every way.
        #[allow(dead_code)]
        impl $table {
            pub fn len(&self) -> usize {
                self.span.len()
            }

            pub fn is_empty(&self) -> bool {
                self.span.is_empty()
            }

            pub fn push(&mut self, row: $row) {
                self.span.push(row.span);
                $(self.$field.push(row.$field);)*
            }

            pub fn get(&self, index: usize) -> $row {
                $row { span: self.span[index], $($field: self.$field[index],)* }
            }

            pub fn iter(&self) -> impl Iterator<Item = $row> + Clone {
                (0..self.len()).map(|index| self.get(index))
            }

            /// Keeps the given rows, in the given order.
            pub fn select(&mut self, rows: &[u32]) {
                $crate::trace::columns::gather(&mut self.span, rows);
                $($crate::trace::columns::gather(&mut self.$field, rows);)*
            }

            /// Keeps the rows that pass, and returns how many went.
            pub fn retain(&mut self, keep: impl Fn($row) -> bool) -> usize {
                if self.iter().all(&keep) {
                    return 0;
                }
                let rows: Vec<u32> = (0..self.len() as u32).filter(|&row| keep(self.get(row as usize))).collect();
                let dropped = self.len() - rows.len();
                self.select(&rows);
                dropped
            }
        }
    };
}

pub(crate) use {columns, id};

/// Stands for "no row" in a column of row numbers.
pub const NONE: u32 = u32::MAX;

/// The row that an entry of a column of row numbers points to.
pub fn row(entry: u32) -> Option<usize> {
    (entry != NONE).then_some(entry as usize)
}

pub fn gather<T: Copy + Send + Sync>(column: &mut Vec<T>, rows: &[u32]) {
    *column = rows.par_iter().with_min_len(1 << 14).map(|&row| column[row as usize]).collect();
}

/// The rows that hold `key`, in a sorted column.
pub fn rows_of<K: Ord>(column: &[K], key: K) -> Range<usize> {
    column.partition_point(|other| *other < key)..column.partition_point(|other| *other <= key)
}

/// `partition_point`, for an answer that lies close to `guess`. In a long list that saves most of the cache misses.
pub fn partition_near<T>(items: &[T], guess: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let (mut low, mut high, mut step) = (guess.min(items.len()), guess.min(items.len()), 1);
    while low > 0 && !is_before(&items[low - 1]) {
        (high, low, step) = (low - 1, low.saturating_sub(step), 2 * step);
    }
    while high < items.len() && is_before(&items[high]) {
        (low, high, step) = (high + 1, (high + step).min(items.len()), 2 * step);
    }
    low + items[low..high].partition_point(is_before)
}

/// Many short lists in one allocation.
#[derive(Clone, Debug, Default)]
pub struct Lists<T = u32> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Copy + Default> Lists<T> {
    /// Files each item under its list, keeping their order.
    pub fn group(lists: usize, pairs: impl Iterator<Item = (usize, T)> + Clone) -> Self {
        let mut starts = vec![0u32; lists + 2];
        pairs.clone().for_each(|(list, _)| starts[list + 2] += 1);
        for list in 2..starts.len() {
            starts[list] += starts[list - 1];
        }
        let mut items = vec![T::default(); starts[lists + 1] as usize];
        for (list, item) in pairs {
            items[starts[list + 1] as usize] = item;
            starts[list + 1] += 1;
        }
        starts.pop();
        Self { starts, items }
    }

    pub fn len(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    pub fn get(&self, list: usize) -> &[T] {
        &self.items[self.starts[list] as usize..self.starts[list + 1] as usize]
    }

    pub fn items_in(&self, lists: Range<usize>) -> usize {
        self.starts[lists.end].saturating_sub(self.starts[lists.start]) as usize
    }

    /// Adds the lists of `other` after these.
    pub fn append(&mut self, other: Self) {
        let offset = self.items.len() as u32;
        self.starts.extend(other.starts.iter().skip(1).map(|start| start + offset));
        self.items.extend(other.items);
    }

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

#[cfg(test)]
mod tests {
    #[test]
    fn any_guess_finds_the_partition() {
        let items: Vec<usize> = (0..40).collect();
        for (wanted, guess) in (0..=40).flat_map(|wanted| (0..45).map(move |guess| (wanted, guess))) {
            assert_eq!(super::partition_near(&items, guess, |item| *item < wanted), wanted);
        }
    }
}

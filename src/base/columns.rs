//! Tables of timed events, stored one column at a time.

use super::ids::ROWS_PER_JOB;
use super::{Column, Id};
use rayon::prelude::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

/// Declares a row of timed events, its id, and a table that keeps each of its fields in a column.
macro_rules! columns {
    ($(#[$doc:meta])* $table:ident of $row:ident by $id:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $crate::base::id! { $id }

        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $row {
            pub span: $crate::base::Span,
            $($(#[$field_doc])* pub $field: $kind,)*
        }

        #[derive(Debug, Default)]
        pub struct $table {
            pub span: $crate::base::Column<$id, $crate::base::Span>,
            $(pub $field: $crate::base::Column<$id, $kind>,)*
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

            pub fn ids(&self) -> $crate::base::Ids<$id> {
                $crate::base::Ids::new(0..self.len())
            }

            #[inline]
            pub fn push(&mut self, row: $row) -> $id {
                $(self.$field.push(row.$field);)*
                self.span.push_and_get_key(row.span)
            }

            #[inline]
            pub fn get(&self, id: $id) -> $row {
                $row { span: self.span[id], $($field: self.$field[id],)* }
            }

            pub fn iter(&self) -> impl Iterator<Item = $row> + Clone {
                self.ids().map(|id| self.get(id))
            }

            /// Keeps the given rows, in the given order.
            pub fn select(&mut self, rows: &[$id]) {
                $crate::base::columns::gather(&mut self.span, rows);
                $($crate::base::columns::gather(&mut self.$field, rows);)*
            }

            /// A new table of the rows for which `keep` is true.
            pub fn filtered(&self, keep: impl Fn(&$row) -> bool) -> Self {
                let mut table = Self::default();
                for row in self.iter().filter(keep) {
                    table.push(row);
                }
                table
            }

            /// Keeps the rows for whose span `keep` is true, and returns the number of rows dropped.
            pub fn keep_spans(&mut self, keep: impl Fn($crate::base::Span) -> bool) -> usize {
                if self.span.iter().all(|span| keep(*span)) {
                    return 0;
                }
                let rows: Vec<$id> = self.ids().filter(|id| keep(self.span[*id])).collect();
                let dropped = self.len() - rows.len();
                self.select(&rows);
                dropped
            }
        }
    };
}

pub(crate) use columns;

/// Replaces a column by its values at `rows`, in that order.
pub fn gather<I: Id, T: Copy + Send + Sync>(column: &mut Column<I, T>, rows: &[I]) {
    let values = &column.raw;
    *column = rows.par_iter().with_min_len(ROWS_PER_JOB).map(|row| values[row.index()]).collect::<Vec<T>>().into();
}

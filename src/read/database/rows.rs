//! Rows whose columns are read by name.

use crate::base::Span;

/// A null cell. Cells are fetched as `i64`, and `NULL + 1 + i` stands for text number `i` of the chunk.
pub const NULL: i64 = i64::MIN;
/// The smallest fetched value that is an integer. Values below it stand for null or for a text.
pub const MIN_INTEGER: i64 = i64::MIN / 2;

/// The columns that a reader wants from a table. `record!` declares one.
pub trait Record {
    type Row<'a>;
    /// For each field, the names that its column has had.
    const COLUMNS: &[&[&str]];

    fn row(cells: Cells<'_>) -> Self::Row<'_>;
}

/// Declares a row: each field with the name of its column, or several names of which the first present is read.
/// A column that the table lacks is null.
macro_rules! record {
    ($(#[$doc:meta])* $visibility:vis $name:ident { $($field:ident: $($column:literal)|+,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        $visibility struct $name<'a> {
            $(pub $field: $crate::read::database::Cell<'a>,)+
        }

        impl $crate::read::database::Record for $name<'_> {
            type Row<'a> = $name<'a>;
            const COLUMNS: &'static [&'static [&'static str]] = &[$(&[$($column),+]),+];

            #[inline]
            fn row(mut cells: $crate::read::database::Cells<'_>) -> $name<'_> {
                $name { $($field: cells.take(),)+ }
            }
        }
    };
}

pub(crate) use record;

/// One fetched row, handed out field by field.
pub struct Cells<'a> {
    pub(super) values: &'a [i64],
    pub(super) texts: &'a [Box<[u8]>],
    /// For each field that is still to come, its index in `values`. The index of an absent column is out of range.
    pub(super) places: std::slice::Iter<'a, usize>,
}

impl<'a> Cells<'a> {
    #[inline]
    pub fn take(&mut self) -> Cell<'a> {
        let value = self.places.next().and_then(|place| self.values.get(*place));
        Cell { value: value.copied().unwrap_or(NULL), texts: self.texts }
    }
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    value: i64,
    texts: &'a [Box<[u8]>],
}

impl<'a> Cell<'a> {
    pub fn get(self) -> Option<i64> {
        if self.value >= MIN_INTEGER { Some(self.value) } else { None }
    }

    pub fn int(self) -> i64 {
        self.get().unwrap_or(0)
    }

    /// The low 32 bits, which is all that ids have.
    pub fn id(self) -> u32 {
        self.int() as u32
    }

    /// The span from this cell's time to that of `end`, or `None` for a row whose times were not collected.
    pub fn until(self, end: Cell) -> Option<Span> {
        let span = Span::from_nanos(self.get()?, end.get()?);
        if span == Span::default() { None } else { Some(span) }
    }

    pub fn bytes(self) -> &'a [u8] {
        if self.value == NULL || self.value >= MIN_INTEGER {
            &[]
        } else {
            &self.texts[(self.value - NULL - 1) as usize]
        }
    }

    pub fn text(self) -> String {
        match self.get() {
            Some(number) => number.to_string(),
            None => String::from_utf8_lossy(self.bytes()).into_owned(),
        }
    }
}

//! Totals by name, with no order in time: the tables that profilers and benchmarks print.

use super::Name;
use crate::base::Duration;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SummaryKind {
    Call,
    Kernel,
    Copy,
    Memset,
    /// Of managed memory. Its time lies inside that of the kernels.
    Migration,
    Range,
    Os,
    /// An operator's time on the host, less that of what it calls.
    Operator,
    /// The GPU's time for an operator or a layer.
    OperatorWork,
}

/// One row of a profiler's summary table.
#[derive(Clone, Copy, Debug)]
pub struct SummaryRow {
    pub kind: SummaryKind,
    pub name: Name,
    /// Zero where the table gives none.
    pub count: usize,
    pub total: Duration,
    pub median: Option<Duration>,
    pub max: Option<Duration>,
}

/// What a table adds up to, with the rows that were left out of the paste.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableTotal {
    Known(Duration),
    /// Its costliest rows are missing.
    TopCut,
}

impl TableTotal {
    pub fn known(self) -> Option<Duration> {
        match self {
            Self::Known(time) => Some(time),
            Self::TopCut => None,
        }
    }
}

/// The whole of each kind of row that a pasted table would list. That of `Operator` includes the calls.
#[derive(Debug, Default)]
pub struct TableTotals(BTreeMap<SummaryKind, TableTotal>);

impl TableTotals {
    pub fn add(&mut self, kind: SummaryKind, whole: TableTotal) {
        let sum = match (self.of(kind), whole) {
            (None, _) => whole,
            (Some(TableTotal::Known(before)), TableTotal::Known(more)) => TableTotal::Known(before + more),
            _ => TableTotal::TopCut,
        };
        self.0.insert(kind, sum);
    }

    pub fn add_all(&mut self, other: &Self) {
        for (kind, whole) in &other.0 {
            self.add(*kind, *whole);
        }
    }

    /// `None` where no such table was pasted.
    pub fn of(&self, kind: SummaryKind) -> Option<TableTotal> {
        self.0.get(&kind).copied()
    }

    pub fn time_of(&self, kind: SummaryKind) -> Option<Duration> {
        self.of(kind)?.known()
    }

    pub fn is_cut(&self, kind: SummaryKind) -> bool {
        self.of(kind) == Some(TableTotal::TopCut)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

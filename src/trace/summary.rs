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
    /// A migration of managed memory, whose time lies inside that of the kernels.
    Migration,
    Range,
    /// A call into the OS or the C library.
    Os,
    /// An operator's self time on the host: its time less that of what it calls.
    Operator,
    /// The GPU's time for an operator or a layer.
    OperatorWork,
}

/// One row of a profiler's summary table.
#[derive(Clone, Copy, Debug)]
pub struct SummaryRow {
    pub kind: SummaryKind,
    pub name: Name,
    /// The number of calls or launches, or zero where the table gives none.
    pub count: usize,
    pub total: Duration,
    pub median: Option<Duration>,
    pub max: Option<Duration>,
}

/// The total time of a summary table, including the rows that were left out of the paste.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableTotal {
    Known(Duration),
    /// The total is not known, because the table's costliest rows are missing.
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

/// The total of the pasted tables for each kind of row. The total for `Operator` includes the CUDA calls.
#[derive(Debug, Default)]
pub struct TableTotals(BTreeMap<SummaryKind, TableTotal>);

impl TableTotals {
    pub fn add(&mut self, kind: SummaryKind, total: TableTotal) {
        let sum = match (self.of(kind), total) {
            (None, _) => total,
            (Some(TableTotal::Known(before)), TableTotal::Known(more)) => TableTotal::Known(before + more),
            _ => TableTotal::TopCut,
        };
        self.0.insert(kind, sum);
    }

    pub fn add_all(&mut self, other: &Self) {
        for (kind, total) in &other.0 {
            self.add(*kind, *total);
        }
    }

    /// The total for a kind of row, or `None` where no such table was pasted.
    pub fn of(&self, kind: SummaryKind) -> Option<TableTotal> {
        self.0.get(&kind).copied()
    }

    pub fn time_of(&self, kind: SummaryKind) -> Option<Duration> {
        self.of(kind)?.known()
    }

    /// The time of the kernels and the copies together, as far as their totals are known.
    pub fn gpu_time(&self) -> Duration {
        [SummaryKind::Kernel, SummaryKind::Copy].into_iter().filter_map(|kind| self.time_of(kind)).sum()
    }

    pub fn is_cut(&self, kind: SummaryKind) -> bool {
        self.of(kind) == Some(TableTotal::TopCut)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

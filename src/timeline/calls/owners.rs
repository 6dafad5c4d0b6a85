//! The step of each correlation id. A process hands its ids out in order, so they often fit an array.

use super::StepId;
use crate::base::{Column, partition_near};
use crate::trace::{Process, ThreadId, Trace};
use rustc_hash::FxHashMap;

/// The array has at most this many places for each call. PyTorch uses up more ids, in calls that are not recorded.
const PLACES_PER_CALL: usize = 4;

/// The ids of one process.
enum Table {
    Dense {
        first: u32,
        steps: Vec<Option<StepId>>,
    },
    /// By id, once it is sorted.
    Sparse(Vec<(u32, StepId)>),
}

#[derive(Clone)]
struct Seen {
    least: u32,
    most: u32,
    calls: usize,
}

pub struct Owners {
    tables: Vec<Table>,
    table_of_process: FxHashMap<Process, usize>,
    table_of_thread: Column<ThreadId, usize>,
}

impl Owners {
    pub fn new(trace: &Trace) -> Self {
        let mut table_of_process = FxHashMap::default();
        let mut table_of_thread = Column::new();
        for thread in trace.threads.iter() {
            let next = table_of_process.len();
            table_of_thread.push(*table_of_process.entry(thread.process).or_insert(next));
        }
        let mut seen = vec![Seen { least: u32::MAX, most: 0, calls: 0 }; table_of_process.len()];
        let all = [&trace.calls, &trace.unlisted].into_iter();
        for (&thread, &id) in all.flat_map(|calls| calls.thread.iter().zip(&calls.correlation)) {
            if id != 0 {
                let seen = &mut seen[table_of_thread[thread]];
                *seen = Seen { least: seen.least.min(id), most: seen.most.max(id), calls: seen.calls + 1 };
            }
        }
        let table = |Seen { least, most, calls }| match most.saturating_sub(least) as usize + 1 {
            places if places <= PLACES_PER_CALL * calls => Table::Dense { first: least, steps: vec![None; places] },
            _ => Table::Sparse(Vec::with_capacity(calls)),
        };
        Self { tables: seen.into_iter().map(table).collect(), table_of_process, table_of_thread }
    }

    pub fn set(&mut self, thread: ThreadId, id: u32, step: StepId) {
        if id == 0 {
            return;
        }
        match &mut self.tables[self.table_of_thread[thread]] {
            Table::Dense { first, steps } => steps[(id - *first) as usize] = Some(step),
            Table::Sparse(pairs) => pairs.push((id, step)),
        }
    }

    /// Call it after the last `set`. Of two steps with one id, the later stays its owner.
    pub fn sort(&mut self) {
        for table in &mut self.tables {
            if let Table::Sparse(pairs) = table {
                pairs.sort_by_key(|(id, _)| *id);
            }
        }
    }

    /// `near` is where the last search ended, which is mostly close to where this one will.
    pub fn get(&self, process: Process, id: u32, near: &mut usize) -> Option<StepId> {
        match &self.tables[*self.table_of_process.get(&process)?] {
            Table::Dense { first, steps } => *steps.get(id.wrapping_sub(*first) as usize)?,
            Table::Sparse(pairs) => {
                *near = partition_near(pairs, *near, |(other, _)| *other <= id);
                let (found, step) = pairs[near.checked_sub(1)?];
                if found == id { Some(step) } else { None }
            }
        }
    }
}

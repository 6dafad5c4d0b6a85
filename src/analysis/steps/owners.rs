//! The step of each correlation id. A process hands its ids out in order, so they mostly fit an array.

use super::StepId;
use crate::trace::{Column, Process, ThreadId, Trace};
use rustc_hash::FxHashMap;

/// The array has at most this many places for each call. Ids past it go to a map.
const PLACES_PER_CALL: usize = 4;

/// The ids of one process.
struct Table {
    first: u32,
    dense: Vec<Option<StepId>>,
    sparse: FxHashMap<u32, StepId>,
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
        let (mut table_of_process, mut table_of_thread) = (FxHashMap::default(), Column::new());
        for thread in trace.threads.iter() {
            let next = table_of_process.len();
            table_of_thread.push(*table_of_process.entry(thread.process).or_insert(next));
        }
        let mut seen = vec![Seen { least: u32::MAX, most: 0, calls: 0 }; table_of_process.len()];
        for (&thread, &id) in trace.calls.thread.iter().zip(&trace.calls.correlation) {
            if id != 0 {
                let seen = &mut seen[table_of_thread[thread]];
                *seen = Seen { least: seen.least.min(id), most: seen.most.max(id), calls: seen.calls + 1 };
            }
        }
        let table = |Seen { least, most, calls }| {
            let places = (most.saturating_sub(least) as usize + 1).min(PLACES_PER_CALL * calls);
            Table { first: least, dense: vec![None; places], sparse: FxHashMap::default() }
        };
        Self { tables: seen.into_iter().map(table).collect(), table_of_process, table_of_thread }
    }

    pub fn set(&mut self, thread: ThreadId, id: u32, step: StepId) {
        if id == 0 {
            return;
        }
        let table = &mut self.tables[self.table_of_thread[thread]];
        if let Some(owner) = table.dense.get_mut(id.wrapping_sub(table.first) as usize) {
            *owner = Some(step);
        } else {
            table.sparse.insert(id, step);
        }
    }

    pub fn get(&self, process: Process, id: u32) -> Option<StepId> {
        let table = &self.tables[*self.table_of_process.get(&process)?];
        match table.dense.get(id.wrapping_sub(table.first) as usize) {
            Some(owner) => *owner,
            None => table.sparse.get(&id).copied(),
        }
    }
}

//! Finds the host call that owns each correlation id. A process hands its ids out in order, so they often fit an array.

use super::HostCallId;
use crate::base::{Column, Registry, filled, id, partition_near};
use crate::trace::{Process, StreamId, ThreadId, Trace};

/// Limit on the array's entries for each call, to save memory. PyTorch uses up more ids, in calls that are not
/// recorded.
const PLACES_PER_CALL: usize = 4;

id! { TableId }

/// The correlation ids of one process.
enum CorrelationTable {
    /// Indexed by how far an id lies above `first`.
    Dense { first: u32, calls: Vec<Option<HostCallId>> },
    /// Ordered by id after `Owners::sort`.
    Sparse(Vec<(u32, HostCallId)>),
}

#[derive(Clone)]
struct SeenIds {
    min: u32,
    max: u32,
    calls: usize,
}

pub struct Owners {
    tables: Column<TableId, CorrelationTable>,
    table_of_thread: Column<ThreadId, TableId>,
    table_of_stream: Column<StreamId, TableId>,
}

impl Owners {
    pub fn new(trace: &Trace) -> Self {
        let mut processes: Registry<TableId, Process> = Registry::default();
        let table_of_thread: Column<_, _> = trace.threads.iter().map(|row| processes.intern(row.process)).collect();
        let table_of_stream = trace.streams.iter().map(|row| processes.intern(row.process)).collect();
        let mut seen: Column<TableId, _> = filled(processes.len(), SeenIds { min: u32::MAX, max: 0, calls: 0 });
        let recorded = [&trace.calls, &trace.unlisted].into_iter();
        for (&thread, &id) in recorded.flat_map(|calls| calls.thread.iter().zip(&calls.correlation)) {
            if id != 0 {
                let seen = &mut seen[table_of_thread[thread]];
                *seen = SeenIds { min: seen.min.min(id), max: seen.max.max(id), calls: seen.calls + 1 };
            }
        }
        let table = |SeenIds { min, max, calls }| match max.saturating_sub(min) as usize + 1 {
            places if places <= PLACES_PER_CALL * calls => {
                CorrelationTable::Dense { first: min, calls: vec![None; places] }
            }
            _ => CorrelationTable::Sparse(Vec::with_capacity(calls)),
        };
        Self { tables: seen.into_iter().map(table).collect(), table_of_thread, table_of_stream }
    }

    pub fn set(&mut self, thread: ThreadId, id: u32, call: HostCallId) {
        if id == 0 {
            return;
        }
        match &mut self.tables[self.table_of_thread[thread]] {
            CorrelationTable::Dense { first, calls } => calls[(id - *first) as usize] = Some(call),
            CorrelationTable::Sparse(pairs) => pairs.push((id, call)),
        }
    }

    /// Must run after the last `set`. Of two calls with one id, the later owns it.
    pub fn sort(&mut self) {
        for table in &mut self.tables {
            if let CorrelationTable::Sparse(pairs) = table {
                pairs.sort_by_key(|(id, _)| *id);
            }
        }
    }

    /// `near` holds where the last search ended, which is usually close to where this one will.
    pub fn get(&self, stream: StreamId, id: u32, near: &mut usize) -> Option<HostCallId> {
        match &self.tables[self.table_of_stream[stream]] {
            CorrelationTable::Dense { first, calls } => *calls.get(id.wrapping_sub(*first) as usize)?,
            CorrelationTable::Sparse(pairs) => {
                *near = partition_near(pairs, *near, |(other, _)| *other <= id);
                let (nearest_id, call) = pairs[near.checked_sub(1)?];
                if nearest_id == id { Some(call) } else { None }
            }
        }
    }
}

//! What NCCL's ranges say as each communicator is made: its size, and a process's place in it.

use super::NcclPayload;
use crate::trace::{Builder, Process};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Communicators(BTreeMap<u64, Communicator>);

#[derive(Default)]
struct Communicator {
    size: u32,
    ranks: BTreeMap<Process, u32>,
}

impl Communicators {
    pub fn is_made_in(range: &str) -> bool {
        range.starts_with("ncclCommInitRank")
    }

    pub fn note(&mut self, process: Process, json: &[u8]) {
        if let Some(NcclPayload { communicator: Some(id), ranks: Some(size), rank: Some(rank), .. }) =
            NcclPayload::parse(json)
        {
            let communicator = self.0.entry(id).or_default();
            communicator.size = size;
            communicator.ranks.insert(process, rank);
        }
    }

    pub fn apply(&self, trace: &mut Builder) {
        for message in trace.job.messages.values_mut() {
            message.ranks = message.communicator.and_then(|id| self.0.get(&id)).map_or(0, |known| known.size);
        }
        // A rank in a communicator is a rank in the job only if the communicator spans the whole job.
        let has_all_ranks = |communicator: &Communicator| communicator.ranks.len() == communicator.size as usize;
        let Some(largest) = self.0.values().max_by_key(|communicator| communicator.size) else { return };
        let mut processes = self.0.values().flat_map(|communicator| communicator.ranks.keys());
        let has_everyone = processes.all(|process| largest.ranks.contains_key(process));
        if largest.size > 1 && has_everyone && self.0.values().all(has_all_ranks) {
            trace.job.ranks.extend(&largest.ranks);
            trace.job.size = Some(largest.size);
        }
    }
}

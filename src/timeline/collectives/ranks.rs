//! The ranks that take part in collectives, and what they are called.

use crate::base::{Column, Counts, id};
use crate::trace::{GpuId, Host, Process, Stream, StreamId, Trace};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

id! { RankId }

/// One process on one GPU.
pub struct Rank {
    pub process: Process,
    pub gpu: GpuId,
    /// The rank's number in the job, where the trace gives it.
    pub number: Option<u32>,
    pub host: Option<Host>,
    /// "rank 2", or "process 4312" or "GPU 1" where the trace gives no number.
    pub name: String,
}

/// Returns the ranks that own `streams`, and the rank of each stream.
pub fn find(trace: &Trace, streams: BTreeSet<StreamId>) -> (Column<RankId, Rank>, FxHashMap<StreamId, RankId>) {
    let owner = |stream: StreamId| {
        let Stream { process, gpu, .. } = trace.streams[stream];
        (trace.job.ranks.get(&process).copied(), process, trace.platform.gpus[gpu].number, gpu)
    };
    let owners = Vec::from_iter(streams.iter().map(|stream| owner(*stream)).collect::<BTreeSet<_>>());
    let gpus: Counts<Process> = owners.iter().map(|(_, process, ..)| *process).collect();
    let processes: BTreeSet<Process> = owners.iter().map(|(_, process, ..)| *process).collect();
    let pids: Counts<u32> = processes.iter().map(|process| process.pid).collect();
    let mut ranks = Column::new();
    for &(number, process, ordinal, gpu) in &owners {
        let mut name = match number {
            Some(number) => format!("rank {number}"),
            None if pids.of(&process.pid) > 1 => format!("process {} of input {}", process.pid, process.file + 1),
            None => format!("process {}", process.pid),
        };
        if gpus.of(&process) > 1 {
            name = if processes.len() > 1 { format!("GPU {ordinal} of {name}") } else { format!("GPU {ordinal}") };
        }
        ranks.push(Rank { process, gpu, number, host: trace.job.host_of(process), name });
    }
    let rank_of = |stream: StreamId| RankId::from(owners.partition_point(|other| *other < owner(stream)));
    (ranks, streams.into_iter().map(|stream| (stream, rank_of(stream))).collect())
}

//! An export's place in a distributed job: its ranks, how many the job has, and its host.

use super::meta::{Setting, variable};
use super::{Export, process_of_global_id};
use crate::read::database::record;
use crate::trace::{Host, Process};
use std::collections::BTreeSet;

/// Where torchrun, Open MPI, MPICH and Slurm tell a process its rank, and the number of ranks. The launcher nearest to
/// the program comes first.
const LAUNCHERS: [[&str; 2]; 4] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
];

record! {
    RankRow {
        thread: "globalTid",
        rank: "rank",
    }
}

impl Export<'_> {
    /// Reads the ranks and the host. MPI tracing records each process's rank. A rank in the environment is that of the
    /// launched process, and children inherit it, so it counts only if a single process used a GPU.
    pub(super) fn job(&mut self, settings: &[Setting]) {
        let Self { db, trace, .. } = self;
        let gpu_processes: BTreeSet<Process> = trace.streams.iter().map(|stream| stream.process).collect();
        let number = |name: &str| settings.iter().find_map(|(key, value)| number_in(key, value, name));
        let given = LAUNCHERS.iter().find_map(|[rank, size]| Some((number(rank)?, number(size))));
        if let (Some((rank, size)), Some(only), 1) = (given, gpu_processes.first(), gpu_processes.len()) {
            trace.job.ranks.insert(*only, rank);
            trace.job.size = size;
        }
        db.scan::<RankRow>("MPI_RANKS", |row| {
            trace.job.ranks.insert(process_of_global_id(row.thread.int()), row.rank.id());
        });
        let host = settings.iter().find(|(key, _)| names_host(key)).and_then(|(_, name)| Host::named(name));
        trace.job.hosts.extend(host.map(|host| (0, host)));
    }
}

/// The number that a setting gives the environment variable `wanted`.
fn number_in(key: &str, value: &str, wanted: &str) -> Option<u32> {
    let (name, number) = variable(key, value)?;
    if name == wanted { number.parse().ok() } else { None }
}

/// Whether a setting gives a rank, or the number of ranks.
pub fn places_in_job(key: &str, value: &str) -> bool {
    LAUNCHERS.as_flattened().iter().any(|name| number_in(key, value, name).is_some())
}

pub fn names_host(key: &str) -> bool {
    key == "Hostname"
}

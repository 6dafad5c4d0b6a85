//! The table of a job's ranks in `report.json`.

use crate::base::{Duration, Id};
use crate::phases::{PhaseView, RankCollectives, collective_table};
use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RanksJson {
    /// How many ranks the job has, in the inputs or not.
    pub size: Option<usize>,
    pub rows: Vec<RankRow>,
}

/// One rank's time. Working, transfer, waiting, unsettled and idle time add up to the steady state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankRow {
    pub name: String,
    pub rank: Option<u32>,
    /// Hosts are numbered from 1.
    pub host: Option<usize>,
    pub working_s: f64,
    pub transfer_s: f64,
    pub waiting_s: f64,
    /// Time in collectives with ranks that were not recorded, where waiting cannot be told from transfer.
    pub unsettled_s: f64,
    pub idle_s: f64,
    /// How far the rank was behind the typical rank, summed over the steps.
    pub late_s: Option<f64>,
    pub collectives: Vec<CollectiveRow>,
}

/// One rank's kernels of one kind of collective, whatever ran beside them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectiveRow {
    pub collective: String,
    /// The size of the communicator.
    pub ranks: Option<usize>,
    pub count: usize,
    /// How many of these collectives this rank joined last.
    pub last: usize,
    pub waiting_s: f64,
    pub transfer_s: f64,
}

pub fn table(phase: &PhaseView) -> Result<Option<RanksJson>> {
    let collectives = &phase.graph.collectives;
    let mut rows = Vec::new();
    let mut hosts = Vec::new();
    for ((id, rank), gpu) in collectives.ranks.iter_enumerated().zip(&phase.timeline.usage) {
        hosts.extend(rank.host.filter(|host| !hosts.contains(host)));
        rows.push(RankRow {
            name: rank.name.clone(),
            rank: rank.number,
            host: hosts.iter().position(|host| Some(*host) == rank.host).map(|place| place + 1),
            working_s: phase.overlap(&gpu.working).seconds(),
            transfer_s: phase.overlap(&gpu.transferring).seconds(),
            waiting_s: phase.overlap(&gpu.waiting).seconds(),
            unsettled_s: phase.overlap(&gpu.unsettled).seconds(),
            idle_s: (phase.time() - phase.overlap(&gpu.occupied)).seconds(),
            late_s: phase.lateness.map(|lateness| lateness.of(id).time.seconds()),
            collectives: Vec::new(),
        });
    }
    for RankCollectives { rank, sort: (pattern, ranks), count, last, waiting, transfer } in collective_table(phase)? {
        let collective = pattern.label().to_owned();
        let [waiting_s, transfer_s] = [waiting, transfer].map(Duration::seconds);
        rows[rank.index()].collectives.push(CollectiveRow { collective, ranks, count, last, waiting_s, transfer_s });
    }
    Ok(if rows.is_empty() { None } else { Some(RanksJson { size: collectives.size, rows }) })
}

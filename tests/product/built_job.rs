//! Constructed jobs of several ranks, and the files that a profiler would write of them. None of this was recorded.

use crate::built::EPOCH;
use crate::built::{MS, Run, US};
use crate::support::Desk;
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

pub const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgs)";
pub const SEND_RECEIVE: &str = "ncclDevKernel_SendRecv(ncclDevKernelArgs)";
pub const COMPUTE: i64 = 7;
pub const SIDE: i64 = 20;
pub const STEPS: usize = 12;
const RANKS_PER_HOST: usize = 2;
/// Of every all-reduce.
pub const FLOATS: i64 = 4 << 20;

/// By communicator and order: when the last rank joins.
type Joins = BTreeMap<(usize, usize), i64>;

/// One rank, as it runs its program.
pub struct Rank<'j> {
    pub number: usize,
    run: Run,
    rng: Rng,
    known: &'j Joins,
    joins: &'j mut Joins,
    communicators: Vec<usize>,
    counts: BTreeMap<usize, usize>,
}

impl Deref for Rank<'_> {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl DerefMut for Rank<'_> {
    fn deref_mut(&mut self) -> &mut Run {
        &mut self.run
    }
}

impl Rank<'_> {
    /// Four kernels that take about `length` together, and never quite as long twice.
    pub fn layers(&mut self, length: i64) -> &mut Self {
        for layer in 0..4 {
            let jitter = self.rng.i64(0..10 * US);
            self.launch(COMPUTE, &format!("layer{layer}"), length / 4 + jitter);
        }
        self
    }

    /// A kernel that ends `transfer` after the last rank of its communicator has begun its own.
    pub fn meet(&mut self, stream: i64, kernel: &str, communicator: usize, transfer: i64) -> &mut Self {
        self.meet_all(stream, kernel, &[communicator], transfer)
    }

    /// The same for one kernel that exchanges with several neighbours.
    pub fn meet_all(&mut self, stream: i64, kernel: &str, communicators: &[usize], transfer: i64) -> &mut Self {
        self.communicators.push(communicators[0]);
        let start = self.launch(stream, kernel, 0).kernels.last().unwrap().start;
        let mut last = start;
        for &communicator in communicators {
            let count = self.counts.entry(communicator).or_default();
            *count += 1;
            self.joins.entry((communicator, *count)).and_modify(|last| *last = start.max(*last)).or_insert(start);
            last = last.max(self.known.get(&(communicator, *count)).copied().unwrap_or(0));
        }
        self.prolong(last + transfer);
        self
    }

    /// Among all ranks, on the compute stream, and then a sync.
    pub fn reduce(&mut self) {
        self.meet(COMPUTE, ALL_REDUCE, 0, 200 * US).launch(COMPUTE, "update", 100 * US).sync(COMPUTE);
    }
}

pub struct Job {
    pub runs: Vec<Run>,
    /// For each rank, that of each of its collectives.
    communicators: Vec<Vec<usize>>,
    /// How far each host's clock is ahead.
    pub clocks: Vec<i64>,
}

impl Job {
    /// Runs every rank's steps again and again, until each waits exactly as long as the others make it.
    pub fn new(ranks: usize, step: impl Fn(&mut Rank, usize)) -> Self {
        let mut known = Joins::new();
        loop {
            let mut joins = Joins::new();
            let mut job = Self { runs: vec![], communicators: vec![], clocks: vec![0; ranks] };
            for number in 0..ranks {
                let run = Run::new();
                let rng = Rng::with_seed(number as u64);
                let mut rank = Rank {
                    number,
                    run,
                    rng,
                    known: &known,
                    joins: &mut joins,
                    communicators: Vec::new(),
                    counts: BTreeMap::new(),
                };
                rank.pid = 1000 + 10 * number as i64;
                rank.grid = (8000, 256);
                rank.on(1000 + 10 * number as i64);
                (0..STEPS).for_each(|count| step(&mut rank, count));
                job.runs.push(rank.run);
                job.communicators.push(rank.communicators);
            }
            if joins == known {
                return job;
            }
            known = joins;
        }
    }

    pub fn end_s(&self) -> f64 {
        self.runs.iter().map(Run::end_s).fold(0.0, f64::max)
    }

    /// One export for each rank, which names no communicator and no size.
    pub fn nsys(&self, desk: &Desk) -> Vec<String> {
        let write = |(rank, run): (usize, &Run)| {
            let name = format!("rank{rank}.sqlite");
            let host = rank / RANKS_PER_HOST;
            let size = self.runs.len();
            let settings = format!(
                "CREATE TABLE META_DATA_CAPTURE (name, value);
                 INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', 'RANK={rank}'),
                     ('PROCESS_0:ENVIRONMENT_VARIABLE', 'WORLD_SIZE={size}');
                 CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
                 INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('Hostname', 'canary-node{host}');
                 UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = {};",
                EPOCH + self.clocks[host]
            );
            desk.sql(run.nsys(desk, &name), &settings);
            name
        };
        self.runs.iter().enumerate().map(write).collect()
    }

    /// One trace for each rank, with what PyTorch says of each collective.
    pub fn kineto(&self, desk: &Desk) -> Vec<String> {
        (0..self.runs.len())
            .map(|rank| desk.write(&format!("rank{rank}.json"), self.kineto_of(rank)).to_owned())
            .collect()
    }

    pub fn kineto_of(&self, rank: usize) -> String {
        let mut trace: Value = serde_json::from_str(&self.runs[rank].kineto()).unwrap();
        let host = rank / RANKS_PER_HOST;
        trace["distributedInfo"] = json!({"backend": "nccl", "rank": rank, "world_size": self.runs.len()});
        trace["host_name"] = format!("canary-node{host}").into();
        trace["baseTimeNanoseconds"] = (EPOCH + self.clocks[host]).into();
        let events = trace["traceEvents"].as_array_mut().unwrap().iter_mut();
        let collectives = events.filter(|event| event["name"] == ALL_REDUCE || event["name"] == SEND_RECEIVE);
        for (event, communicator) in collectives.zip(&self.communicators[rank]) {
            let size = self.communicators.iter().filter(|own| own.contains(communicator)).count();
            event["args"]["Collective name"] = if event["name"] == ALL_REDUCE { "allreduce" } else { "send" }.into();
            event["args"]["Process Group Name"] = communicator.to_string().into();
            event["args"]["Group size"] = size.into();
            event["args"]["In msg nelems"] = FLOATS.into();
            event["args"]["dtype"] = "Float".into();
        }
        trace.to_string()
    }
}

/// Data-parallel steps of 4 ms, each after what `before` does.
pub fn data_parallel(ranks: usize, before: impl Fn(&mut Rank, usize)) -> Job {
    Job::new(ranks, |rank, step| {
        before(rank, step);
        rank.layers(4 * MS).reduce();
    })
}

pub fn analyze(desk: &Desk, files: &[String]) -> Value {
    desk.analyze(&files.iter().map(String::as_str).collect::<Vec<_>>())
}

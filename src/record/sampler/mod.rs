//! Samples the Python processes that a recording starts, from outside and without pausing them.

mod file;
mod nvml;
mod processes;
mod python;

pub use file::HEADER;

use anyhow::{Context, Result, anyhow};
use file::SamplesWriter;
use nvml::Nvml;
use processes::ProcessTree;
use python::Pythons;
use rustix::process::Pid;
use std::path::Path;
use std::sync::mpsc;
use std::sync::mpsc::RecvTimeoutError;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The time between samples: short enough to see a wait for the GIL, and no round number, so that no loop stays in
/// phase with it. A guess.
const SAMPLE_PERIOD: Duration = Duration::from_micros(1937);
/// How often new processes are looked for, and the GPU's load is read.
const SCAN_PERIOD: Duration = Duration::from_millis(100);

/// What the sampler saw of a run.
#[derive(Default)]
pub struct SamplerOutcome {
    /// The samples file holds a Python sample or a reading of the GPU's load.
    pub has_data: bool,
    /// Why a Python process could not be read, if none could.
    pub failure: Option<String>,
    /// A process that was forked, and ran no new program, started CUDA itself.
    pub has_forked_cuda: bool,
}

pub struct Sampler {
    /// Stops the sampling thread, and carries the program's exit status if it failed.
    stop: mpsc::Sender<Option<u8>>,
    thread: JoinHandle<Result<SamplerOutcome>>,
}

impl Sampler {
    /// Samples every descendant of this process from now on. `with_load` adds the GPU's load, where NVML gives it.
    pub fn start(path: &Path, with_load: bool) -> Result<Self> {
        // A profiler may start the program through a daemon, which stays our descendant only if we are its subreaper.
        _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        let mut file = SamplesWriter::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        let gpus = if with_load { Nvml::open() } else { None };
        for (number, name) in gpus.iter().flat_map(Nvml::names) {
            file.gpu(number, &name)?;
        }
        let (stop, stopped) = mpsc::channel();
        Ok(Self { stop, thread: std::thread::spawn(move || sample(file, gpus, &stopped)) })
    }

    /// Stops sampling and ends the file. `exit_status` is given only if the program failed.
    pub fn finish(self, exit_status: Option<u8>) -> Result<SamplerOutcome> {
        _ = self.stop.send(exit_status);
        self.thread.join().map_err(|_| anyhow!("the sampler failed"))?
    }
}

fn sample(mut file: SamplesWriter, gpus: Option<Nvml>, stopped: &mpsc::Receiver<Option<u8>>) -> Result<SamplerOutcome> {
    let mut processes = ProcessTree::default();
    let mut pythons = Pythons::default();
    let mut has_forked_cuda = false;
    let mut next_scan = Instant::now();
    loop {
        if Instant::now() >= next_scan {
            for load in gpus.iter().flat_map(Nvml::loads) {
                file.load(load)?;
            }
            let members = processes.members();
            has_forked_cuda |= members.iter().any(|member| member.is_forked && member.uses_cuda);
            pythons.follow(&members);
            next_scan = Instant::now() + SCAN_PERIOD;
        }
        let began = Instant::now();
        pythons.sample(&mut file)?;
        // Resting at least as long as the sample took keeps the sampler to half of one core on a slow board.
        let rest = SAMPLE_PERIOD.saturating_sub(began.elapsed()).max(began.elapsed());
        let stop = stopped.recv_timeout(if pythons.is_empty() { SCAN_PERIOD / 4 } else { rest });
        if stop != Err(RecvTimeoutError::Timeout) {
            let has_data = file.finish(stop.ok().flatten())?;
            return Ok(SamplerOutcome { has_data, failure: pythons.failure(), has_forked_cuda });
        }
    }
}

/// Every process that trace-lens has started, directly or through others.
pub fn descendants() -> Vec<Pid> {
    ProcessTree::default().members().iter().filter_map(|member| Pid::from_raw(member.pid)).collect()
}

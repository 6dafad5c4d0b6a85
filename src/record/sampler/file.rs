//! Writes the samples file. `docs/samples.md` defines it.

use super::nvml::GpuLoad;
use crate::base::read_clock;
use crate::base::words::printable;
use crate::catalog::Provenance;
use crate::record::private_names;
use crate::trace::{Names, ThreadState};
use py_spy::StackTrace;
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use std::fs::File;
use std::io::{BufWriter, Result, Write};
use std::path::Path;
use std::time::Instant;

/// The first line, up to the format's version.
pub const HEADER: &str = "# trace-lens samples ";
const VERSION: u32 = 1;

pub struct SamplesWriter {
    out: BufWriter<File>,
    zero: Instant,
    /// Each thread's number in the file, from 1, by its id and whether it has a name. A thread gets a new number when
    /// it gets its name.
    threads: FxHashMap<(u64, bool), usize>,
    /// Each stack's number in the file, from 1, by its caller's number and its innermost function, file and line.
    stacks: FxHashMap<(usize, String, String, i32), usize>,
    has_data: bool,
    /// The private names of this machine, which are kept out of the file.
    names: Names,
}

fn cell(text: &str) -> String {
    format!("\"{}\"", printable(text).replace('"', "\"\""))
}

impl SamplesWriter {
    pub fn create(path: &Path) -> Result<Self> {
        let mut out = BufWriter::new(File::create(path)?);
        let zero = Instant::now();
        let [epoch, monotonic] = [ClockId::Realtime, ClockId::Monotonic].map(|clock| read_clock(clock).nanos());
        writeln!(out, "{HEADER}{VERSION}\nclock,{epoch},{monotonic}")?;
        Ok(Self {
            out,
            zero,
            threads: FxHashMap::default(),
            stacks: FxHashMap::default(),
            has_data: false,
            names: private_names(),
        })
    }

    /// The nanoseconds since the file's zero.
    pub fn now(&self) -> u128 {
        self.zero.elapsed().as_nanos()
    }

    pub fn gpu(&mut self, number: u32, name: &str) -> Result<()> {
        writeln!(self.out, "gpu,{number},{}", cell(name))
    }

    pub fn load(&mut self, GpuLoad { gpu, percent, megabytes }: GpuLoad) -> Result<()> {
        self.has_data = true;
        let time = self.now();
        writeln!(self.out, "load,{time},{gpu},{percent},{megabytes}")
    }

    pub fn sample(&mut self, time: u128, trace: &StackTrace, tid: u64, state: ThreadState) -> Result<()> {
        let stack = self.stack(trace)?;
        if stack == 0 {
            return Ok(());
        }
        let thread = self.thread(trace, tid)?;
        let state = match state {
            ThreadState::Holding => "holding",
            ThreadState::Contending => "contending",
            ThreadState::Running => "running",
            ThreadState::Waiting => "waiting",
        };
        self.has_data = true;
        writeln!(self.out, "sample,{time},{thread},{stack},{state}")
    }

    fn thread(&mut self, trace: &StackTrace, tid: u64) -> Result<usize> {
        let key = (tid, trace.thread_name.is_some());
        let next = self.threads.len() + 1;
        let number = *self.threads.entry(key).or_insert(next);
        if number == next {
            let name = cell(&self.names.clean(trace.thread_name.as_deref().unwrap_or_default()));
            writeln!(self.out, "thread,{number},{},{tid},{},{name}", trace.pid, trace.thread_id)?;
        }
        Ok(number)
    }

    /// The number of a thread's stack, or 0 if it has no frames. Writes the frames that the file does not have yet.
    fn stack(&mut self, trace: &StackTrace) -> Result<usize> {
        let mut stack = 0;
        for frame in trace.frames.iter().rev() {
            let caller = stack;
            let next = self.stacks.len() + 1;
            stack =
                *self.stacks.entry((caller, frame.name.clone(), frame.filename.clone(), frame.line)).or_insert(next);
            if stack == next {
                let mut source = Provenance::of_source(&frame.filename);
                // A package may share its name with the user, as `nvidia` does on a Jetson.
                if source.library.is_none() {
                    source.file = self.names.clean(&source.file);
                }
                writeln!(
                    self.out,
                    "stack,{stack},{caller},{},{},{}",
                    cell(&self.names.clean(&frame.name)),
                    cell(&source.harmless_path()),
                    frame.line.max(0)
                )?;
            }
        }
        Ok(stack)
    }

    /// Ends the file, and says whether it holds a Python sample or a reading of the GPU's load.
    pub fn finish(mut self, exit_status: Option<u8>) -> Result<bool> {
        if let Some(status) = exit_status {
            writeln!(self.out, "exit,{status}")?;
        }
        writeln!(self.out, "end")?;
        self.out.flush()?;
        Ok(self.has_data)
    }
}

//! The built-in workloads. Each runs once with its fault and once cured.

use super::device::{Kernel, now, timed};
use super::ptx;
use super::recorder::{TimedStream, Timer, WorkloadRun};
use crate::base::{Duration, micros, millis, ratio, secs};
use crate::causes::Code;
use anyhow::{Result, anyhow};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Barrier, Mutex, OnceLock};

pub struct Scenario {
    /// The code of the cause that the scenario plants, if it plants one.
    pub name: &'static str,
    pub about: &'static str,
    pub threads: u32,
    /// The cure is a CUDA graph, which needs CUDA 10.1.
    pub cured_by_graphs: bool,
    pub run: fn(&Workload) -> Result<()>,
}

const fn scenario(name: &'static str, threads: u32, run: fn(&Workload) -> Result<()>, about: &'static str) -> Scenario {
    Scenario { name, about, threads, cured_by_graphs: false, run }
}

pub static SCENARIOS: [Scenario; 14] = [
    scenario("startup-jit", 1, startup_jit, "Loads a library as PTX; cured, as machine code"),
    scenario("driver-lock", 3, driver_lock, "One thread pins and unpins memory while others launch"),
    Scenario {
        cured_by_graphs: true,
        ..scenario("launch-contention", 8, launch_contention, "Many threads launch tiny kernels; cured, as graphs")
    },
    scenario("app-lock", 2, app_lock, "Two engines behind one mutex"),
    scenario("default-stream", 1, default_stream, "A tiny kernel on the default stream between four streams"),
    scenario("over-sync", 1, over_sync, "A device sync after every kernel"),
    scenario("pageable-copy", 1, pageable_copy, "Uploads from pageable memory; cured, from pinned"),
    scenario("serial-copy", 1, serial_copy, "Uploads each input on the compute stream; cured, one ahead on another"),
    scenario("small-copies", 1, small_copies, "Uploads 128 rows one by one; cured, in one copy"),
    scenario("allocation-churn", 1, allocation_churn, "Allocates and frees a buffer for each request"),
    Scenario {
        cured_by_graphs: true,
        ..scenario("launch-bound", 1, launch_bound, "Hundreds of tiny kernels for each request; cured, one graph")
    },
    scenario("host-bound", 1, host_bound, "CPU preprocessing before each request"),
    scenario("small-grid", 1, small_grid, "One warp sweeps a whole array; cured, a full grid does"),
    scenario(
        "cpu-beside-gpu",
        1,
        cpu_beside_gpu,
        "No fault: the GPU's time with and without a CPU thread working on shared data",
    ),
];

impl Scenario {
    pub fn plants_a_fault(&self) -> bool {
        Code::parse(self.name).is_some()
    }

    /// The timestamps files of the scenario's faulty run and its cured one.
    pub fn files(&self) -> [&'static str; 2] {
        let with_fault = ["faulty.timestamps", "cured.timestamps"];
        if self.plants_a_fault() { with_fault } else { ["beside.timestamps", "alone.timestamps"] }
    }
}

/// The name of the range around each request.
pub const REQUEST: &str = "request";
/// The name of the range around all the requests.
pub const WHOLE: &str = "workload";

// Indices into `device::KERNELS`.
const LAYER: usize = 0;
const OTHER_ENGINE: usize = 1;
const TINY: usize = 2;
const SWEEP: usize = 3;

const MIB: usize = 1 << 20;

pub struct Workload<'r> {
    pub recording: &'r WorkloadRun<'r>,
    pub threads: usize,
    pub faulty: bool,
}

/// Keeps the CPU busy for this long.
fn compute(length: Duration) {
    let until = now() + length;
    while now() < until {
        std::hint::spin_loop();
    }
}

impl Workload<'_> {
    /// The unit of the scenarios' lengths: a kernel so long that launching it costs next to nothing on this machine.
    /// The 25 launches and the bounds are a guess.
    fn beat(&self) -> Duration {
        (25 * self.recording.device.launch_cost).clamp(micros(100), millis(2))
    }

    fn kernel(&self, which: usize, beats: i64) -> Kernel {
        self.recording.device.kernel(which, beats * self.beat())
    }

    /// A kernel whose grid fills the GPU and sweeps a new array of this size.
    fn sweep(&self, bytes: usize) -> Result<Kernel> {
        let blocks = 8 * self.recording.device.gpu.sms;
        let data = self.recording.device.zeroed(bytes)?;
        Ok(Kernel { blocks, threads: 256, data, words: (bytes / 4) as u32, ..self.kernel(SWEEP, 0) })
    }

    /// How many requests of this length fill `budget`.
    fn requests(&self, budget: Duration, each: Duration) -> usize {
        (budget.nanos() / each.nanos().max(1)).clamp(12, 2000) as usize
    }

    /// `wanted` bytes, or less on a board with little free memory.
    fn bytes(&self, wanted: usize) -> usize {
        wanted.min(self.recording.device.free_bytes / (16 * self.threads))
    }

    fn per_thread<T>(&self, make: impl Fn() -> Result<T>) -> Result<Vec<T>> {
        (0..self.threads).map(|_| make()).collect()
    }

    fn streams(&self) -> Result<Vec<TimedStream>> {
        self.per_thread(|| self.recording.stream(false))
    }

    /// Warms up, then runs `request(timer, thread, index)` in a loop on each thread.
    fn serve(&self, requests: usize, request: impl Fn(&mut Timer, usize, usize) -> Result<()> + Sync) -> Result<()> {
        let mut timer = self.recording.timer()?;
        let stream = self.recording.stream(false)?;
        // A few launches with no other thread running show the analysis what a launch usually costs.
        for which in [LAYER, OTHER_ENGINE, TINY, SWEEP] {
            timer.launch(stream, &self.kernel(which, 0), 10)?;
        }
        timer.sync(stream)?;
        let ready = Barrier::new(self.threads);
        let work = |thread: usize| {
            let timer = self.recording.timer();
            ready.wait();
            let mut timer = timer?;
            (0..requests).try_for_each(|index| timer.during("range", REQUEST, |timer| request(timer, thread, index)))
        };
        timer.during("range", WHOLE, |_| {
            std::thread::scope(|scope| {
                let threads: Vec<_> = (0..self.threads).map(|thread| scope.spawn(move || work(thread))).collect();
                let died = |_| anyhow!("a thread of the workload died");
                threads.into_iter().try_for_each(|thread| thread.join().map_err(died)?)
            })
        })
    }

    /// Runs `chore` over and over on another thread, from when `main` sets its flag until `main` returns.
    fn beside(
        &self,
        chore: impl Fn(&mut Timer) -> Result<()> + Sync,
        main: impl FnOnce(&AtomicBool) -> Result<()>,
    ) -> Result<()> {
        let begun = AtomicBool::new(false);
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let other = scope.spawn(|| {
                let mut timer = self.recording.timer()?;
                while !done.load(Relaxed) {
                    if begun.load(Relaxed) { chore(&mut timer)? } else { std::thread::yield_now() }
                }
                Ok(())
            });
            let result = main(&begun);
            done.store(true, Relaxed);
            result.and(other.join().map_err(|_| anyhow!("a thread of the workload died"))?)
        })
    }
}

fn infer(timer: &mut Timer, stream: TimedStream, kernel: &Kernel, count: usize) -> Result<()> {
    timer.launch(stream, kernel, count).and_then(|()| timer.sync(stream))
}

fn startup_jit(workload: &Workload) -> Result<()> {
    const PROBE_KERNELS: usize = 8;
    static LIBRARY: OnceLock<Vec<u8>> = OnceLock::new();
    let device = workload.recording.device;
    let start = now();
    device.load(&ptx::library(PROBE_KERNELS))?;
    let kernels = ((PROBE_KERNELS as f64 * ratio(secs(2), now() - start)) as usize).clamp(8, 2000);
    let source = LIBRARY.get_or_init(|| ptx::library(kernels));
    let image = if workload.faulty { source.clone() } else { device.compile(source)? };
    let mut timer = workload.recording.timer()?;
    timer.during("range", WHOLE, |timer| {
        let load_image = |timer: &mut Timer| timer.call("cuModuleLoadData", |device| device.load(&image));
        // Handed PTX with its cache turned off, the driver has no choice but to compile.
        if workload.faulty { timer.during("compile", "PTX", load_image) } else { load_image(timer) }
    })?;
    let streams = workload.streams()?;
    let kernel = workload.kernel(LAYER, 1);
    let requests = workload.requests(millis(100), 20 * workload.beat());
    workload.serve(requests, |timer, thread, _| infer(timer, streams[thread], &kernel, 20))
}

fn driver_lock(workload: &Workload) -> Result<()> {
    let streams = workload.streams()?;
    let kernel = workload.kernel(LAYER, 1);
    let bytes = workload.bytes(128 * MIB);
    let chore = |timer: &mut Timer| {
        if workload.faulty {
            let memory = timer.call("cuMemAllocHost", |device| device.pin(bytes))?;
            timer.call("cuMemFreeHost", |device| device.unpin(memory))?;
        }
        timer.during("wait", "nanosleep", |_| std::thread::sleep(std::time::Duration::from_millis(12)));
        Ok(())
    };
    workload.beside(chore, |begun| {
        workload.serve(workload.requests(millis(400), 15 * workload.beat()), |timer, thread, _| {
            begun.store(true, Relaxed);
            infer(timer, streams[thread], &kernel, 15)
        })
    })
}

/// Serves requests of `count` tiny kernels each, or one graph when cured. `between` is the CPU work after a launch.
fn tiny_kernels(workload: &Workload, count: usize, between: Duration, requests: usize) -> Result<()> {
    let streams = workload.streams()?;
    let kernel = workload.kernel(TINY, 0);
    let capture = |stream: &TimedStream| workload.recording.capture(*stream, &kernel, count);
    let graphs = streams.iter().filter(|_| !workload.faulty).map(capture).collect::<Result<Vec<_>>>()?;
    workload.serve(requests, |timer, thread, _| {
        let stream = streams[thread];
        match graphs.get(thread) {
            Some(graph) => timer.replay(stream, *graph)?,
            None => (0..count).try_for_each(|_| timer.launch(stream, &kernel, 1).map(|()| compute(between)))?,
        }
        timer.sync(stream)
    })
}

fn launch_contention(workload: &Workload) -> Result<()> {
    let cost = workload.recording.device.launch_cost;
    tiny_kernels(workload, 100, Duration::ZERO, workload.requests(millis(10), 100 * cost))
}

fn launch_bound(workload: &Workload) -> Result<()> {
    // A framework spends a few launches' worth of time on each operator.
    let cost = workload.recording.device.launch_cost;
    tiny_kernels(workload, 200, 2 * cost, workload.requests(millis(100), 600 * cost))
}

fn app_lock(workload: &Workload) -> Result<()> {
    let streams = workload.streams()?;
    let engines = [workload.kernel(LAYER, 2), workload.kernel(OTHER_ENGINE, 2)];
    let mutex = Mutex::new(());
    workload.serve(workload.requests(millis(400), 30 * workload.beat()), |timer, thread, _| {
        compute(workload.beat());
        let _turn = workload.faulty.then(|| timer.lock(&mutex));
        infer(timer, streams[thread], &engines[thread % 2], 15)
    })
}

fn default_stream(workload: &Workload) -> Result<()> {
    let streams =
        workload.per_thread(|| (0..4).map(|_| workload.recording.stream(true)).collect::<Result<Vec<_>>>())?;
    let kernel = workload.kernel(LAYER, 4);
    let tiny = workload.kernel(TINY, 0);
    workload.serve(workload.requests(millis(250), 16 * workload.beat()), |timer, thread, _| {
        for stream in &streams[thread] {
            timer.launch(*stream, &kernel, 4)?;
            timer.launch(if workload.faulty { TimedStream::default() } else { *stream }, &tiny, 1)?;
        }
        streams[thread].iter().try_for_each(|stream| timer.sync(*stream))
    })
}

fn over_sync(workload: &Workload) -> Result<()> {
    let streams = workload.streams()?;
    let kernel = workload.kernel(LAYER, 4);
    let requests = workload.requests(millis(400), 4 * workload.beat());
    workload.serve(requests, |timer, thread, index| {
        compute(3 * workload.beat());
        timer.launch(streams[thread], &kernel, 1)?;
        if workload.faulty || index + 1 == requests {
            timer.call("cuCtxSynchronize", |device| device.sync(None))?;
        }
        Ok(())
    })
}

fn pageable_copy(workload: &Workload) -> Result<()> {
    let streams = workload.streams()?;
    let kernel = workload.kernel(LAYER, 1);
    let bytes = workload.bytes(32 * MIB);
    let recording = workload.recording;
    let allocate = || Ok((recording.device.allocate(bytes)?, recording.host_buffer(bytes, workload.faulty)?));
    let buffers = workload.per_thread(allocate)?;
    // A few pinned copies first, which show the analysis this machine's pinned rate.
    let mut timer = workload.recording.timer()?;
    let pinned = workload.recording.host_buffer(bytes, false)?;
    (0..3).try_for_each(|_| timer.upload(streams[0], buffers[0].0, &pinned).and_then(|()| timer.sync(streams[0])))?;
    workload.serve(workload.requests(millis(800), 40 * workload.beat()), |timer, thread, _| {
        timer.upload(streams[thread], buffers[thread].0, &buffers[thread].1)?;
        infer(timer, streams[thread], &kernel, 5)
    })
}

fn serial_copy(workload: &Workload) -> Result<()> {
    let device = workload.recording.device;
    let bytes = workload.bytes(64 * MIB);
    let streams = workload.streams()?;
    let side_streams = workload.streams()?;
    let host = workload.recording.host_buffer(bytes, false)?;
    let inputs = workload.per_thread(|| Ok([device.allocate(bytes)?, device.allocate(bytes)?]))?;
    // The kernels take a little longer than the upload, whatever this machine's link does.
    let mut timer = workload.recording.timer()?;
    let mut upload_once =
        || timed(|| timer.upload(streams[0], inputs[0][0], &host).and_then(|()| timer.sync(streams[0])));
    let upload = upload_once()?.len().min(upload_once()?.len());
    let kernel = device.kernel(LAYER, upload / 4);
    workload.serve(workload.requests(millis(400), 2 * upload), |timer, thread, index| {
        let (stream, ahead) = if workload.faulty { (streams[thread], 0) } else { (side_streams[thread], 1) };
        timer.upload(stream, inputs[thread][(index + ahead) % 2], &host)?;
        infer(timer, streams[thread], &kernel, 5)?;
        if workload.faulty { Ok(()) } else { timer.sync(stream) }
    })
}

fn small_copies(workload: &Workload) -> Result<()> {
    const ROWS: usize = 128;
    const ROW_BYTES: usize = 1024;
    let streams = workload.streams()?;
    let kernel = workload.kernel(LAYER, 1);
    let copies = if workload.faulty { ROWS } else { 1 };
    let host = workload.recording.host_buffer(ROWS * ROW_BYTES / copies, false)?;
    let tables = workload.per_thread(|| workload.recording.device.allocate(ROWS * ROW_BYTES))?;
    workload.serve(workload.requests(millis(100), 25 * workload.beat()), |timer, thread, _| {
        for row in 0..copies {
            timer.upload(streams[thread], tables[thread] + (row * ROW_BYTES) as u64, &host)?;
            timer.sync(streams[thread])?;
        }
        infer(timer, streams[thread], &kernel, 5)
    })
}

fn allocation_churn(workload: &Workload) -> Result<()> {
    let streams = workload.streams()?;
    let kernel = workload.kernel(LAYER, 1);
    let bytes = workload.bytes(512 * MIB);
    workload.serve(workload.requests(millis(250), 5 * workload.beat()), |timer, thread, _| {
        let buffer = workload.faulty.then(|| timer.call("cuMemAlloc", |device| device.allocate(bytes))).transpose()?;
        infer(timer, streams[thread], &kernel, 5)?;
        buffer.into_iter().try_for_each(|buffer| timer.call("cuMemFree", |device| device.free(buffer)))
    })
}

fn host_bound(workload: &Workload) -> Result<()> {
    let streams = workload.streams()?;
    let kernel = workload.kernel(LAYER, 1);
    let preprocessing = if workload.faulty { 80 * workload.beat() } else { Duration::ZERO };
    workload.serve(workload.requests(secs(1), 100 * workload.beat()), |timer, thread, _| {
        timer.during("range", "preprocess", |_| compute(preprocessing));
        infer(timer, streams[thread], &kernel, 20)
    })
}

/// One warp is too little for any GPU, even one with a single SM.
fn small_grid(workload: &Workload) -> Result<()> {
    let streams = workload.streams()?;
    let full_grid = workload.sweep(workload.bytes(4 * MIB))?;
    let kernel = if workload.faulty { Kernel { blocks: 1, threads: 32, ..full_grid } } else { full_grid };
    workload.serve(24, |timer, thread, _| infer(timer, streams[thread], &kernel, 2))
}

/// Plants no fault. The kernel is bound by memory, which on a Jetson the CPU shares, so the platform may slow it.
fn cpu_beside_gpu(workload: &Workload) -> Result<()> {
    let streams = workload.streams()?;
    let bytes = workload.bytes(128 * MIB);
    let kernel = workload.sweep(bytes)?;
    let frames: Vec<AtomicU32> = (0..bytes / 8).map(|_| AtomicU32::new(1)).collect();
    let chore = |timer: &mut Timer| {
        match workload.faulty {
            true => timer.during("range", "cpu work", |_| {
                frames.iter().step_by(16).for_each(|word| word.store(word.load(Relaxed).wrapping_mul(3), Relaxed))
            }),
            false => std::thread::sleep(std::time::Duration::from_millis(10)),
        }
        Ok(())
    };
    workload.beside(chore, |begun| {
        workload.serve(workload.requests(millis(300), 10 * workload.beat()), |timer, thread, index| {
            begun.store(true, Relaxed);
            let words = frames.iter().skip(index).step_by(frames.len() / 64 + 1);
            std::hint::black_box(words.fold(0, |bits, word| bits ^ word.load(Relaxed)));
            infer(timer, streams[thread], &kernel, 10)
        })
    })
}

//! The built-in workloads. Each runs once with its fault and once cured.

use super::device::{Kernel, now, timed};
use super::ptx;
use super::recorder::{Queue, Timer, WorkloadRun};
use crate::base::{Duration, micros, millis, ratio, secs};
use crate::causes::Code;
use anyhow::{Result, anyhow};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Barrier, Mutex, OnceLock};

pub struct Scenario {
    /// The cause that it plants, if it plants one.
    pub name: &'static str,
    pub about: &'static str,
    pub threads: u32,
    /// Its cure needs CUDA 10.1.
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

    /// The timestamps files of its two runs.
    pub fn files(&self) -> [&'static str; 2] {
        if self.plants_a_fault() {
            ["faulty.timestamps", "cured.timestamps"]
        } else {
            ["beside.timestamps", "alone.timestamps"]
        }
    }
}

/// The range around each request, and the one around all of them.
pub const REQUEST: &str = "request";
pub const WHOLE: &str = "workload";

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

fn compute(length: Duration) {
    let until = now() + length;
    while now() < until {
        std::hint::spin_loop();
    }
}

impl Workload<'_> {
    /// A kernel's length beside which launching it costs next to nothing, on this machine.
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

    /// `most` bytes, or less on a small board.
    fn bytes(&self, most: usize) -> usize {
        most.min(self.recording.device.free_bytes / (16 * self.threads))
    }

    fn each<T>(&self, make: impl Fn() -> Result<T>) -> Result<Vec<T>> {
        (0..self.threads).map(|_| make()).collect()
    }

    fn queues(&self) -> Result<Vec<Queue>> {
        self.each(|| self.recording.queue(false))
    }

    /// Warms up, then runs `request(timer, thread, index)` in a loop on each thread.
    fn serve(&self, requests: usize, request: impl Fn(&mut Timer, usize, usize) -> Result<()> + Sync) -> Result<()> {
        let mut timer = self.recording.timer()?;
        let queue = self.recording.queue(false)?;
        // Launches made alone, which show the analysis what one usually costs.
        [LAYER, OTHER_ENGINE, TINY, SWEEP]
            .into_iter()
            .try_for_each(|which| timer.launch(queue, &self.kernel(which, 0), 10))?;
        timer.sync(queue)?;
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
                threads
                    .into_iter()
                    .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread of the workload died"))?)
            })
        })
    }

    /// Runs `chore` over and over on another thread for as long as `main` runs.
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

fn infer(timer: &mut Timer, queue: Queue, kernel: &Kernel, count: usize) -> Result<()> {
    timer.launch(queue, kernel, count).and_then(|()| timer.sync(queue))
}

fn startup_jit(load: &Workload) -> Result<()> {
    const PROBE_KERNELS: usize = 8;
    static LIBRARY: OnceLock<Vec<u8>> = OnceLock::new();
    let device = load.recording.device;
    let start = now();
    device.load(&ptx::library(PROBE_KERNELS))?;
    let source = LIBRARY
        .get_or_init(|| ptx::library(((PROBE_KERNELS as f64 * ratio(secs(2), now() - start)) as usize).clamp(8, 2000)));
    let image = if load.faulty { source.clone() } else { device.compile(source)? };
    let mut timer = load.recording.timer()?;
    timer.during("range", WHOLE, |timer| {
        let load_image = |timer: &mut Timer| timer.call("cuModuleLoadData", |device| device.load(&image));
        // Handed PTX with its cache turned off, the driver has no choice but to compile.
        if load.faulty { timer.during("compile", "PTX", load_image) } else { load_image(timer) }
    })?;
    let queues = load.queues()?;
    let kernel = load.kernel(LAYER, 1);
    load.serve(load.requests(millis(100), 20 * load.beat()), |timer, thread, _| {
        infer(timer, queues[thread], &kernel, 20)
    })
}

fn driver_lock(load: &Workload) -> Result<()> {
    let queues = load.queues()?;
    let kernel = load.kernel(LAYER, 1);
    let bytes = load.bytes(128 * MIB);
    let chore = |timer: &mut Timer| {
        if load.faulty {
            let memory = timer.call("cuMemAllocHost", |device| device.pin(bytes))?;
            timer.call("cuMemFreeHost", |device| device.unpin(memory))?;
        }
        timer.during("wait", "nanosleep", |_| std::thread::sleep(std::time::Duration::from_millis(12)));
        Ok(())
    };
    load.beside(chore, |begun| {
        load.serve(load.requests(millis(400), 15 * load.beat()), |timer, thread, _| {
            begun.store(true, Relaxed);
            infer(timer, queues[thread], &kernel, 15)
        })
    })
}

/// `between` is the host's own work for each launch.
fn tiny_kernels(load: &Workload, count: usize, between: Duration, requests: usize) -> Result<()> {
    let queues = load.queues()?;
    let kernel = load.kernel(TINY, 0);
    let graphs = queues
        .iter()
        .filter(|_| !load.faulty)
        .map(|queue| load.recording.capture(*queue, &kernel, count))
        .collect::<Result<Vec<_>>>()?;
    load.serve(requests, |timer, thread, _| {
        match graphs.get(thread) {
            Some(graph) => timer.replay(queues[thread], *graph)?,
            None => (0..count).try_for_each(|_| timer.launch(queues[thread], &kernel, 1).map(|()| compute(between)))?,
        }
        timer.sync(queues[thread])
    })
}

fn launch_contention(load: &Workload) -> Result<()> {
    tiny_kernels(load, 100, Duration::ZERO, load.requests(millis(10), 100 * load.recording.device.launch_cost))
}

fn launch_bound(load: &Workload) -> Result<()> {
    // A framework spends a few launches' worth of time on each operator.
    let cost = load.recording.device.launch_cost;
    tiny_kernels(load, 200, 2 * cost, load.requests(millis(100), 600 * cost))
}

fn app_lock(load: &Workload) -> Result<()> {
    let queues = load.queues()?;
    let engines = [load.kernel(LAYER, 2), load.kernel(OTHER_ENGINE, 2)];
    let mutex = Mutex::new(());
    load.serve(load.requests(millis(400), 30 * load.beat()), |timer, thread, _| {
        compute(load.beat());
        let _turn = load.faulty.then(|| timer.lock(&mutex));
        infer(timer, queues[thread], &engines[thread % 2], 15)
    })
}

fn default_stream(load: &Workload) -> Result<()> {
    let queues = load.each(|| (0..4).map(|_| load.recording.queue(true)).collect::<Result<Vec<_>>>())?;
    let kernel = load.kernel(LAYER, 4);
    let tiny = load.kernel(TINY, 0);
    load.serve(load.requests(millis(250), 16 * load.beat()), |timer, thread, _| {
        for queue in &queues[thread] {
            timer.launch(*queue, &kernel, 4)?;
            timer.launch(if load.faulty { Queue::default() } else { *queue }, &tiny, 1)?;
        }
        queues[thread].iter().try_for_each(|queue| timer.sync(*queue))
    })
}

fn over_sync(load: &Workload) -> Result<()> {
    let queues = load.queues()?;
    let kernel = load.kernel(LAYER, 4);
    let requests = load.requests(millis(400), 4 * load.beat());
    load.serve(requests, |timer, thread, index| {
        compute(3 * load.beat());
        timer.launch(queues[thread], &kernel, 1)?;
        if load.faulty || index + 1 == requests {
            timer.call("cuCtxSynchronize", |device| device.sync(None))?;
        }
        Ok(())
    })
}

fn pageable_copy(load: &Workload) -> Result<()> {
    let queues = load.queues()?;
    let kernel = load.kernel(LAYER, 1);
    let bytes = load.bytes(32 * MIB);
    let buffers =
        load.each(|| Ok((load.recording.device.allocate(bytes)?, load.recording.host_buffer(bytes, load.faulty)?)))?;
    // A few pinned copies first, which show the analysis this machine's pinned rate.
    let mut timer = load.recording.timer()?;
    let pinned = load.recording.host_buffer(bytes, false)?;
    (0..3).try_for_each(|_| timer.upload(queues[0], buffers[0].0, &pinned).and_then(|()| timer.sync(queues[0])))?;
    load.serve(load.requests(millis(800), 40 * load.beat()), |timer, thread, _| {
        timer.upload(queues[thread], buffers[thread].0, &buffers[thread].1)?;
        infer(timer, queues[thread], &kernel, 5)
    })
}

fn serial_copy(load: &Workload) -> Result<()> {
    let device = load.recording.device;
    let bytes = load.bytes(64 * MIB);
    let queues = load.queues()?;
    let side_queues = load.queues()?;
    let host = load.recording.host_buffer(bytes, false)?;
    let inputs = load.each(|| Ok([device.allocate(bytes)?, device.allocate(bytes)?]))?;
    // The kernels take a little longer than the upload, whatever this machine's link does.
    let mut timer = load.recording.timer()?;
    let mut upload_once =
        || timed(|| timer.upload(queues[0], inputs[0][0], &host).and_then(|()| timer.sync(queues[0])));
    let upload = upload_once()?.len().min(upload_once()?.len());
    let kernel = device.kernel(LAYER, upload / 4);
    load.serve(load.requests(millis(400), 2 * upload), |timer, thread, index| {
        let (queue, ahead) = if load.faulty { (queues[thread], 0) } else { (side_queues[thread], 1) };
        timer.upload(queue, inputs[thread][(index + ahead) % 2], &host)?;
        infer(timer, queues[thread], &kernel, 5)?;
        if load.faulty { Ok(()) } else { timer.sync(queue) }
    })
}

fn small_copies(load: &Workload) -> Result<()> {
    const ROWS: usize = 128;
    const ROW_BYTES: usize = 1024;
    let queues = load.queues()?;
    let kernel = load.kernel(LAYER, 1);
    let copies = if load.faulty { ROWS } else { 1 };
    let host = load.recording.host_buffer(ROWS * ROW_BYTES / copies, false)?;
    let tables = load.each(|| load.recording.device.allocate(ROWS * ROW_BYTES))?;
    load.serve(load.requests(millis(100), 25 * load.beat()), |timer, thread, _| {
        for row in 0..copies {
            timer.upload(queues[thread], tables[thread] + (row * ROW_BYTES) as u64, &host)?;
            timer.sync(queues[thread])?;
        }
        infer(timer, queues[thread], &kernel, 5)
    })
}

fn allocation_churn(load: &Workload) -> Result<()> {
    let queues = load.queues()?;
    let kernel = load.kernel(LAYER, 1);
    let bytes = load.bytes(512 * MIB);
    load.serve(load.requests(millis(250), 5 * load.beat()), |timer, thread, _| {
        let buffer = load.faulty.then(|| timer.call("cuMemAlloc", |device| device.allocate(bytes))).transpose()?;
        infer(timer, queues[thread], &kernel, 5)?;
        buffer.into_iter().try_for_each(|buffer| timer.call("cuMemFree", |device| device.free(buffer)))
    })
}

fn host_bound(load: &Workload) -> Result<()> {
    let queues = load.queues()?;
    let kernel = load.kernel(LAYER, 1);
    load.serve(load.requests(secs(1), 100 * load.beat()), |timer, thread, _| {
        timer.during("range", "preprocess", |_| compute(if load.faulty { 80 * load.beat() } else { Duration::ZERO }));
        infer(timer, queues[thread], &kernel, 20)
    })
}

/// One warp is too little for any GPU, even one with a single SM.
fn small_grid(load: &Workload) -> Result<()> {
    let queues = load.queues()?;
    let full_grid = load.sweep(load.bytes(4 * MIB))?;
    let kernel = if load.faulty { Kernel { blocks: 1, threads: 32, ..full_grid } } else { full_grid };
    load.serve(24, |timer, thread, _| infer(timer, queues[thread], &kernel, 2))
}

/// The kernel is bound by memory, which on a Jetson the CPU shares, so the platform may slow it with no fault of the program's.
fn cpu_beside_gpu(load: &Workload) -> Result<()> {
    let queues = load.queues()?;
    let bytes = load.bytes(128 * MIB);
    let kernel = load.sweep(bytes)?;
    let frames: Vec<AtomicU32> = (0..bytes / 8).map(|_| AtomicU32::new(1)).collect();
    let chore = |timer: &mut Timer| {
        match load.faulty {
            true => timer.during("range", "cpu work", |_| {
                frames.iter().step_by(16).for_each(|word| word.store(word.load(Relaxed).wrapping_mul(3), Relaxed))
            }),
            false => std::thread::sleep(std::time::Duration::from_millis(10)),
        }
        Ok(())
    };
    load.beside(chore, |begun| {
        load.serve(load.requests(millis(300), 10 * load.beat()), |timer, thread, index| {
            begun.store(true, Relaxed);
            std::hint::black_box(
                frames.iter().skip(index).step_by(frames.len() / 64 + 1).fold(0, |all, word| all ^ word.load(Relaxed)),
            );
            infer(timer, queues[thread], &kernel, 10)
        })
    })
}

//! The GPU as the scenarios use it: safe calls, and the measurements that size a workload to it.

use super::driver::{Address, Driver, Handle, stored};
use super::ptx;
use crate::base::{Duration, Instant, Span, median, millis, nanos, ratio, read_clock};
use crate::catalog::Gpu;
use anyhow::{Context, Result, ensure};
use rustix::time::ClockId;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};

/// The names of the kernels. All run the same code, and the name tells a report's reader the kernel's role.
pub const KERNELS: [&str; 4] = ["layer", "other_engine_layer", "tiny", "sweep_memory"];
/// The most launches in one run. Each has a slot of 16 bytes on the device, where its kernel stores its start and end.
pub const SLOTS: u64 = 1 << 20;
/// `CU_STREAM_NON_BLOCKING`.
const NON_BLOCKING: u32 = 1;
/// `CU_STREAM_CAPTURE_MODE_THREAD_LOCAL`.
const THREAD_LOCAL_CAPTURE: i32 = 1;
/// `CU_JIT_INPUT_PTX`.
const PTX_INPUT: i32 = 1;
/// How far into the round trip of its launch and sync a tick is taken to run. Getting to the GPU takes longer than
/// getting back. A guess.
const TICK_SHARE_OF_ROUND_TRIP: f64 = 0.7;

pub fn now() -> Instant {
    Instant::ZERO + read_clock(ClockId::Monotonic)
}

/// The span of host time in which `job` runs.
pub fn timed(job: impl FnOnce() -> Result<()>) -> Result<Span> {
    let start = now();
    job()?;
    Ok(Span::new(start, now()))
}

#[derive(Clone, Copy, Default)]
pub struct Kernel {
    /// An index into `KERNELS`.
    pub which: usize,
    pub blocks: u32,
    pub threads: u32,
    /// How many dependent multiply-adds each thread does, which sets the kernel's length.
    pub rounds: u32,
    /// An array of `words` 32-bit words, to each of which the grid adds one.
    pub data: Address,
    pub words: u32,
}

/// Ties the two clocks together: one reading of the GPU's clock, and the host's time then, to within `error`.
#[derive(Clone, Copy)]
pub struct Tie {
    pub gpu: u64,
    pub host: Instant,
    pub error: Duration,
}

pub struct Device {
    pub driver: Driver,
    context: Handle,
    pub gpu: Gpu,
    /// The driver's CUDA version: 12040 is 12.4.
    pub cuda: i32,
    pub free_bytes: usize,
    functions: Vec<Handle>,
    /// The kernel that appends the GPU's clock to a log. Each run of it is called a tick.
    tick: Handle,
    /// The device array with the start and end of each launch. Slot 0 takes the launches whose times nobody reads.
    pub slots: Address,
    /// Rounds of arithmetic that one warp does in a millisecond.
    rounds_per_milli: f64,
    /// The median host time of `cuLaunchKernel`, as `calibrate` measures it.
    pub launch_cost: Duration,
    /// How much longer a kernel occupies the GPU than its own readings of the clock show. Profilers count that in the
    /// kernel's time.
    pub ramp: Duration,
}

// SAFETY, for all that follows: handles and device addresses come from this driver and are never freed while in use,
// and every host pointer is to a live value of the type and size that the call expects.
impl Device {
    pub fn open() -> Result<Self> {
        let driver = Driver::load()?;
        let mut device = unsafe {
            let id = stored(|id| driver.device(id, 0))?;
            let context = stored(|context| driver.retain_context(context, id))?;
            driver.set_context(context)?;
            let mut name = [0u8; 256];
            driver.device_name(name.as_mut_ptr().cast(), 255, id)?;
            let attribute = |key| stored(|value| driver.attribute(value, key, id)).unwrap_or(0) as u32;
            let gpu = Gpu {
                name: CStr::from_bytes_until_nul(&name)?.to_string_lossy().replace([',', '"'], " "),
                capability: (attribute(75), attribute(76)),
                sms: attribute(16).max(1),
                warps_per_sm: attribute(39) / 32,
                blocks_per_sm: attribute(106),
                registers_per_sm: attribute(82),
                shared_bytes_per_sm: attribute(81),
                ..Gpu::default()
            };
            let cuda = stored(|version| driver.version(version))?;
            let free_bytes = stored(|free| driver.memory(free, &mut 0))?;
            Self {
                driver,
                context,
                gpu,
                cuda,
                free_bytes,
                functions: Vec::new(),
                tick: 0,
                slots: 0,
                rounds_per_milli: 0.0,
                launch_cost: Duration::ZERO,
                ramp: Duration::ZERO,
            }
        };
        let module = device.load(&ptx::kernels(&KERNELS))?;
        let function = |name: &str| {
            stored(|function| unsafe { device.driver.function(function, module, CString::new(name)?.as_ptr()) })
        };
        device.functions = KERNELS.into_iter().map(function).collect::<Result<_>>()?;
        device.tick = function("tick")?;
        device.slots = device.zeroed(16 * SLOTS as usize)?;
        device.calibrate()?;
        Ok(device)
    }

    /// Makes the context current on a new thread.
    pub fn enter(&self) -> Result<()> {
        unsafe { self.driver.set_context(self.context) }
    }

    /// Loads a module. `image` is PTX that ends in a zero byte, or machine code from `compile`.
    pub fn load(&self, image: &[u8]) -> Result<Handle> {
        stored(|module| unsafe { self.driver.load_module(module, image.as_ptr()) })
    }

    /// Machine code for this GPU, as a build with the right flags would hold.
    pub fn compile(&self, ptx: &[u8]) -> Result<Vec<u8>> {
        unsafe {
            let link = stored(|link| self.driver.create_link(0, null_mut(), null_mut(), link))?;
            self.driver.add_to_link(link, PTX_INPUT, ptx.as_ptr(), ptx.len(), null(), 0, null_mut(), null_mut())?;
            let mut image = null();
            let size = stored(|size| self.driver.complete_link(link, &mut image, size))?;
            Ok(std::slice::from_raw_parts(image, size).to_vec())
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<Address> {
        stored(|address| unsafe { self.driver.allocate(address, bytes) })
    }

    pub fn free(&self, address: Address) -> Result<()> {
        unsafe { self.driver.free(address) }
    }

    pub fn zeroed(&self, bytes: usize) -> Result<Address> {
        let address = self.allocate(bytes)?;
        self.clear(address, bytes).map(|()| address)
    }

    pub fn clear(&self, address: Address, bytes: usize) -> Result<()> {
        unsafe { self.driver.set_bytes(address, 0, bytes) }.and_then(|()| self.sync(None))
    }

    pub fn pin(&self, bytes: usize) -> Result<usize> {
        stored(|memory| unsafe { self.driver.allocate_pinned(memory, bytes) })
    }

    pub fn unpin(&self, memory: usize) -> Result<()> {
        unsafe { self.driver.free_pinned(memory) }
    }

    pub fn read(&self, address: Address, count: usize) -> Result<Vec<u64>> {
        let mut words = vec![0u64; count];
        unsafe { self.driver.download(words.as_mut_ptr().cast(), address, 8 * count) }.map(|()| words)
    }

    pub fn stream(&self, blocking: bool) -> Result<Handle> {
        stored(|stream| unsafe { self.driver.create_stream(stream, if blocking { 0 } else { NON_BLOCKING }) })
    }

    /// Waits for one stream, or for the whole device.
    pub fn sync(&self, stream: Option<Handle>) -> Result<()> {
        unsafe { stream.map_or_else(|| self.driver.sync_context(), |stream| self.driver.sync_stream(stream)) }
    }

    pub fn launch(&self, stream: Handle, kernel: &Kernel, slot: u64) -> Result<()> {
        let fits = slot < SLOTS;
        ensure!(fits, "the workload made more launches than its {SLOTS} timestamps can hold; use fewer --threads");
        let slot = self.slots + 16 * slot;
        let Kernel { rounds, data, words, .. } = *kernel;
        let parameters: [*const c_void; 4] =
            [(&raw const slot).cast(), (&raw const rounds).cast(), (&raw const data).cast(), (&raw const words).cast()];
        self.launch_grid(self.functions[kernel.which], kernel.blocks, kernel.threads, stream, &parameters)
    }

    /// `cuLaunchKernel` for a grid of one dimension, with no shared memory.
    fn launch_grid(&self, kernel: Handle, grid: u32, block: u32, stream: Handle, args: &[*const c_void]) -> Result<()> {
        unsafe { self.driver.launch(kernel, grid, 1, 1, block, 1, 1, 0, stream, args.as_ptr(), null()) }
    }

    /// Has the GPU append its clock to `log` once the stream gets there.
    pub fn tick(&self, stream: Handle, log: Address) -> Result<()> {
        self.launch_grid(self.tick, 1, 1, stream, &[(&raw const log).cast()])
    }

    /// The readings of the GPU's clock that `log` holds.
    pub fn ticks(&self, log: Address) -> Result<Vec<u64>> {
        Ok(self.read(log, 1 + self.read(log, 1)?[0] as usize)?.split_off(1))
    }

    /// A graph of `count` kernels between two ticks.
    pub fn capture(&self, stream: Handle, kernel: &Kernel, count: usize, log: Address) -> Result<Handle> {
        unsafe { self.driver.begin_capture(stream, THREAD_LOCAL_CAPTURE)? };
        self.tick(stream, log)?;
        (0..count).try_for_each(|_| self.launch(stream, kernel, 0))?;
        self.tick(stream, log)?;
        let graph = stored(|graph| unsafe { self.driver.end_capture(stream, graph) })?;
        stored(|executable| unsafe { self.driver.instantiate(executable, graph, null_mut(), null_mut(), 0) })
    }

    pub fn replay(&self, graph: Handle, stream: Handle) -> Result<()> {
        unsafe { self.driver.launch_graph(graph, stream) }
    }

    /// A kernel of one warp, which leaves room for others even on a GPU with a single SM.
    pub fn kernel(&self, which: usize, length: Duration) -> Kernel {
        let rounds = (self.rounds_per_milli * ratio(length, millis(1))) as u32;
        Kernel { which, blocks: 1, threads: 32, rounds, ..Kernel::default() }
    }

    /// Ties the GPU's clock to the host's. A tick runs between its launch and the end of its sync, and the shortest of
    /// many such round trips is used.
    pub fn tie(&self) -> Result<Tie> {
        const TRIES: usize = 50;
        let stream = self.stream(false)?;
        let log = self.zeroed(8 * (TRIES + 1))?;
        let bracket = |_| timed(|| self.tick(stream, log).and_then(|()| self.sync(Some(stream))));
        let brackets: Vec<Span> = (0..TRIES).map(bracket).collect::<Result<_>>()?;
        let narrowest = brackets.into_iter().zip(self.ticks(log)?).min_by_key(|(span, _)| span.len());
        let (span, gpu) = narrowest.context("the GPU's clock cannot be read")?;
        let way_there = span.len().scaled(TICK_SHARE_OF_ROUND_TRIP);
        Ok(Tie { gpu, host: span.start + way_there, error: way_there })
    }

    /// Measures `rounds_per_milli`, `launch_cost` and, where the driver has graphs, `ramp`.
    fn calibrate(&mut self) -> Result<()> {
        const LAUNCHES: usize = 200;
        let stream = self.stream(false)?;
        // The kernel runs for 300 ms, so that a governor has time to raise the GPU's clock. A guess.
        let mut kernel = Kernel { rounds: 20_000, ..self.kernel(0, Duration::ZERO) };
        let begun = now();
        let mut took = Duration::ZERO;
        while now() - begun < millis(300) {
            kernel.rounds = kernel.rounds.saturating_mul(if took < millis(5) { 2 } else { 1 });
            took = timed(|| self.launch(stream, &kernel, 0).and_then(|()| self.sync(Some(stream))))?.len();
        }
        self.rounds_per_milli = f64::from(kernel.rounds) / ratio(took, millis(1));
        let tiny = self.kernel(2, Duration::ZERO);
        let launches = (1..=LAUNCHES as u64).map(|slot| timed(|| self.launch(stream, &tiny, slot)).map(Span::len));
        self.launch_cost = median(launches.collect::<Result<Vec<_>>>()?);
        self.sync(None)?;
        if self.driver.has_graphs() {
            let inside: u64 =
                self.read(self.slots + 16, 2 * LAUNCHES)?.chunks(2).map(|slot| slot[1].saturating_sub(!slot[0])).sum();
            let log = self.zeroed(64)?;
            let graph = self.capture(stream, &tiny, LAUNCHES, log)?;
            (0..2).try_for_each(|_| self.replay(graph, stream).and_then(|()| self.sync(None)))?;
            if let [.., start, end] = self.ticks(log)?[..] {
                self.ramp = nanos(end.saturating_sub(start).saturating_sub(inside) as i64).per(LAUNCHES);
            }
        }
        Ok(())
    }
}

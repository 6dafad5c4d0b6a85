//! The GPUs' load, from the management library that comes with NVIDIA's driver.

use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint};

/// `nvmlDevice_t`, an opaque pointer.
type NvmlDevice = usize;
/// The size of the buffer for a GPU's name.
const NAME_BYTES: usize = 96;

#[derive(Clone, Copy)]
pub struct GpuLoad {
    pub gpu: u32,
    /// The percentage of the time in which some kernel ran.
    pub percent: u32,
    /// The GPU's memory that all processes together use.
    pub megabytes: u64,
}

pub struct Nvml {
    library: Library,
    devices: Vec<NvmlDevice>,
}

// SAFETY, for each call below: the symbol has the signature that nvml.h declares, and each pointer leads to a live
// value of the size that the call fills.
impl Nvml {
    /// `None` on a machine with no such library, such as most Jetsons.
    pub fn open() -> Option<Self> {
        let library = unsafe { Library::new("libnvidia-ml.so.1") }.ok()?;
        let start = unsafe { library.get::<unsafe extern "C" fn() -> c_int>("nvmlInit_v2") }.ok()?;
        let find = unsafe {
            library.get::<unsafe extern "C" fn(c_uint, *mut NvmlDevice) -> c_int>("nvmlDeviceGetHandleByIndex_v2")
        }
        .ok()?;
        if unsafe { start() } != 0 {
            return None;
        }
        let device = |number: c_uint| {
            let mut device = 0;
            if unsafe { find(number, &mut device) } == 0 { Some(device) } else { None }
        };
        let devices = (0..).map_while(device).collect();
        Some(Self { library, devices })
    }

    /// Calls an NVML function that takes a device and fills a struct. `T` must have the layout of that struct.
    fn ask<T: Default>(&self, call: &str, device: NvmlDevice) -> Option<T> {
        let call = unsafe { self.library.get::<unsafe extern "C" fn(NvmlDevice, *mut T) -> c_int>(call) }.ok()?;
        let mut answer = T::default();
        if unsafe { call(device, &mut answer) } == 0 { Some(answer) } else { None }
    }

    fn name(&self, device: NvmlDevice) -> Option<String> {
        let call = unsafe {
            self.library.get::<unsafe extern "C" fn(NvmlDevice, *mut c_char, c_uint) -> c_int>("nvmlDeviceGetName")
        }
        .ok()?;
        let mut name = [0u8; NAME_BYTES];
        unsafe { call(device, name.as_mut_ptr().cast(), NAME_BYTES as c_uint) };
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
    }

    pub fn names(&self) -> impl Iterator<Item = (u32, String)> {
        (0..).zip(&self.devices).filter_map(|(gpu, device)| Some((gpu, self.name(*device)?)))
    }

    /// The present load of each GPU that reports one. A GPU that is split by MIG does not.
    pub fn loads(&self) -> impl Iterator<Item = GpuLoad> {
        (0..).zip(&self.devices).filter_map(|(gpu, device)| {
            let [percent, _of_memory]: [c_uint; 2] = self.ask("nvmlDeviceGetUtilizationRates", *device)?;
            let [_total, _free, used]: [u64; 3] = self.ask("nvmlDeviceGetMemoryInfo", *device).unwrap_or_default();
            Some(GpuLoad { gpu, percent, megabytes: used >> 20 })
        })
    }
}

//! The CUDA driver, loaded at run time. Nothing newer than CUDA 9 is needed; graphs are used where they exist.

use anyhow::{Context, Result, bail};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

/// An opaque pointer of the driver's: a context, module, function, stream or graph.
pub type Handle = usize;
/// An address on the device.
pub type Address = u64;

/// Declares the calls. Each becomes a method that turns the driver's status into an error naming the call.
macro_rules! driver {
    ($($method:ident = $symbol:literal ($($argument:ident: $kind:ty),*);)*) => {
        pub struct Driver {
            $($method: Option<unsafe extern "C" fn($($kind),*) -> c_int>,)*
            error_name: Option<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int>,
            _library: Library,
        }

        #[allow(clippy::too_many_arguments)]
        impl Driver {
            fn bind(library: Library) -> Self {
                // SAFETY: each symbol is given the signature that cuda.h declares, and the library outlives the
                // pointers.
                unsafe {
                    Self {
                        $($method: library.get($symbol).ok().map(|symbol| *symbol),)*
                        error_name: library.get("cuGetErrorName").ok().map(|symbol| *symbol),
                        _library: library,
                    }
                }
            }

            $(
                /// # Safety
                /// Pointers must be valid for what the driver's documentation of this call says it does with them.
                pub unsafe fn $method(&self, $($argument: $kind),*) -> Result<()> {
                    let call = self.$method.context(concat!("this NVIDIA driver has no ", $symbol))?;
                    // SAFETY: the caller vouches for the arguments.
                    self.check($symbol, unsafe { call($($argument),*) })
                }
            )*
        }
    };
}

driver! {
    init = "cuInit"(flags: c_uint);
    version = "cuDriverGetVersion"(version: *mut c_int);
    device = "cuDeviceGet"(device: *mut c_int, ordinal: c_int);
    device_name = "cuDeviceGetName"(name: *mut c_char, length: c_int, device: c_int);
    attribute = "cuDeviceGetAttribute"(value: *mut c_int, attribute: c_int, device: c_int);
    retain_context = "cuDevicePrimaryCtxRetain"(context: *mut Handle, device: c_int);
    set_context = "cuCtxSetCurrent"(context: Handle);
    sync_context = "cuCtxSynchronize"();
    memory = "cuMemGetInfo_v2"(free: *mut usize, total: *mut usize);
    load_module = "cuModuleLoadData"(module: *mut Handle, image: *const u8);
    function = "cuModuleGetFunction"(function: *mut Handle, module: Handle, name: *const c_char);
    create_link = "cuLinkCreate_v2"(options: c_uint, keys: *mut c_int, values: *mut *mut c_void, link: *mut Handle);
    add_to_link = "cuLinkAddData_v2"(link: Handle, kind: c_int, data: *const u8, size: usize, name: *const c_char, options: c_uint, keys: *mut c_int, values: *mut *mut c_void);
    complete_link = "cuLinkComplete"(link: Handle, image: *mut *const u8, size: *mut usize);
    allocate = "cuMemAlloc_v2"(address: *mut Address, bytes: usize);
    free = "cuMemFree_v2"(address: Address);
    allocate_pinned = "cuMemAllocHost_v2"(memory: *mut usize, bytes: usize);
    free_pinned = "cuMemFreeHost"(memory: usize);
    set_bytes = "cuMemsetD8_v2"(address: Address, value: u8, bytes: usize);
    upload = "cuMemcpyHtoDAsync_v2"(to: Address, from: usize, bytes: usize, stream: Handle);
    download = "cuMemcpyDtoH_v2"(to: *mut c_void, from: Address, bytes: usize);
    create_stream = "cuStreamCreate"(stream: *mut Handle, flags: c_uint);
    sync_stream = "cuStreamSynchronize"(stream: Handle);
    launch = "cuLaunchKernel"(function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint, shared: c_uint, stream: Handle, parameters: *const *const c_void, extra: *const c_void);
    begin_capture = "cuStreamBeginCapture_v2"(stream: Handle, mode: c_int);
    end_capture = "cuStreamEndCapture"(stream: Handle, graph: *mut Handle);
    instantiate = "cuGraphInstantiate"(executable: *mut Handle, graph: Handle, error_node: *mut Handle, log: *mut c_char, log_size: usize);
    launch_graph = "cuGraphLaunch"(executable: Handle, stream: Handle);
}

impl Driver {
    pub fn load() -> Result<Self> {
        // SAFETY: loading the NVIDIA driver runs only its own initialisers.
        let library = ["libcuda.so.1", "libcuda.so"].into_iter().find_map(|name| unsafe { Library::new(name) }.ok());
        let driver = Self::bind(library.context(
            "no NVIDIA driver was found (libcuda.so.1). repro runs real work, so it needs a machine with an NVIDIA GPU",
        )?);
        // SAFETY: the call takes no pointer.
        unsafe { driver.init(0) }.context("the NVIDIA driver finds no GPU that it can use")?;
        Ok(driver)
    }

    /// Whether the driver can capture a graph with a capture mode, which came with CUDA 10.1.
    pub fn has_graphs(&self) -> bool {
        self.begin_capture.is_some() && self.instantiate.is_some()
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: on success the driver stores a pointer to a static C string.
        let known = self.error_name.filter(|look_up| unsafe { look_up(status, &mut name) } == 0 && !name.is_null());
        // SAFETY: as above.
        let name = known.map_or("an unknown error".into(), |_| unsafe { CStr::from_ptr(name) }.to_string_lossy());
        bail!("{} failed with {name} ({status})", crate::catalog::plain_call_name(call))
    }
}

/// The value that a driver call stores through its output pointer.
pub fn stored<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value)?;
    Ok(value)
}

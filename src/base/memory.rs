//! The global allocator. Running out of memory ends trace-lens like any other limit: with status 2, advice on what to
//! do, and no temporary file left behind.

use super::cleanup;
use mimalloc::MiMalloc;
use rustix::process::{Resource, getrlimit};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

const MESSAGE: &str = "trace-lens: there is not enough memory for this input. Analyze a stretch of a database with \
                       --range 10s..20s, cut a text down to the part that matters, record a shorter run, or raise the \
                       limit (ulimit -v)\n";
/// Memory that is set aside at start-up and freed when memory runs out, so that the clean-up can still allocate.
const CLEANUP_RESERVE: Layout = Layout::new::<[u8; 4 << 20]>();
/// The largest single allocation that a C library makes outside this allocator. xz makes it.
const LARGEST_C_BLOCK: Layout = Layout::new::<[u8; 128 << 20]>();
/// Under a `ulimit` of fewer bytes than this, mimalloc may not reserve address space ahead of need. A guess.
const MIN_CAP_TO_RESERVE: u64 = 4 << 30;

static RESERVED: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static IS_ENDING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CLEANS_UP: Cell<bool> = const { Cell::new(false) };
}

/// Allocates with mimalloc, and exits cleanly if that fails. Each replay allocates and frees hundreds of megabytes,
/// which the system's allocator would have the OS zero anew each time.
pub struct Allocator;

fn granted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() { give_up() } else { memory }
}

// SAFETY: every call is passed on to mimalloc as it came, and `give_up` never unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { MiMalloc.realloc(memory, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}

/// The lower of the `ulimit` limits on address space and on data, in bytes. `None` if neither is set.
pub fn cap() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

/// Runs `reserve_nothing_ahead` before `main`, which would be too late: Rust's start-up makes the first allocation.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = reserve_nothing_ahead;

/// mimalloc reserves a gigabyte at a time. A limit just above that would leave nothing for SQLite, xz and the stacks.
extern "C" fn reserve_nothing_ahead() {
    if cap().is_some_and(|cap| cap < MIN_CAP_TO_RESERVE) {
        mimalloc::option_set(mimalloc::sys::mi_option_arena_reserve, 0);
    }
}

/// Prepares to exit cleanly when memory runs out under a `ulimit`. Call this before any thread starts.
pub fn watch() {
    if cap().is_none() {
        return;
    }
    // glibc would take 64 MB of the address space for each thread.
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` only sets a number in the C library, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // SAFETY: the layout is not empty.
    RESERVED.store(unsafe { System.alloc(CLEANUP_RESERVE) }, Ordering::Relaxed);
    // Libraries panic when they lack the memory to start a thread or a compressor.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        give_up_if_short();
        report(panic);
    }));
}

/// Exits as out of memory if a large test allocation fails. Call this after a failure in a C library that a lack of
/// memory could have caused as well as bad input.
pub fn give_up_if_short() {
    // SAFETY: the layout is not empty, and what is freed was just allocated with it.
    unsafe { System.dealloc(granted(std::hint::black_box(System.alloc(LARGEST_C_BLOCK))), LARGEST_C_BLOCK) }
}

/// Reports that memory ran out, removes temporary folders and child processes, and exits with status 2.
pub fn give_up() -> ! {
    // The clean-up can run out of memory too. The thread then comes back here, and only exits.
    if !CLEANS_UP.replace(true) {
        while IS_ENDING.swap(true, Ordering::SeqCst) {
            std::thread::sleep(std::time::Duration::MAX);
        }
        // SAFETY: `watch` allocated it with this layout, only one thread gets here, and `free` takes null.
        unsafe { System.dealloc(RESERVED.load(Ordering::Relaxed), CLEANUP_RESERVE) };
        _ = std::io::stderr().write_all(MESSAGE.as_bytes());
        cleanup::remove_all_now();
    }
    signal_hook::low_level::exit(2)
}

//! Running out of memory ends trace-lens like any other limit: with status 2, the way out, and no file left behind.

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
/// Set aside at the start, and given back for cleaning up.
const RESERVE: Layout = Layout::new::<[u8; 4 << 20]>();
/// The most that is asked for at once outside this allocator, which is by xz.
const LARGEST_FOREIGN: Layout = Layout::new::<[u8; 128 << 20]>();
/// Under a lower limit, in bytes, a gigabyte that is reserved and not used would be missed.
const ROOMY_CAP: u64 = 4 << 30;

static RESERVED: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static IS_ENDING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CLEANS_UP: Cell<bool> = const { Cell::new(false) };
}

/// mimalloc, since each replay takes and frees hundreds of megabytes that the system's would have the kernel zero anew.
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

/// The least of the limits that `ulimit` sets, in bytes.
pub fn cap() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

/// Rust's own start-up makes the first allocation, so `main` would be too late.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = reserve_nothing_ahead;

/// mimalloc reserves a gigabyte at a time. A limit just above that would leave nothing for SQLite, xz and the stacks.
extern "C" fn reserve_nothing_ahead() {
    if cap().is_some_and(|cap| cap < ROOMY_CAP) {
        mimalloc::option_set(mimalloc::sys::mi_option_arena_reserve, 0);
    }
}

/// Call before any thread starts.
pub fn watch() {
    if cap().is_none() {
        return;
    }
    // glibc would take 64 MB of the address space for each thread.
    #[cfg(target_env = "gnu")]
    // SAFETY: it sets a number in the C library, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // SAFETY: the layout is not empty.
    RESERVED.store(unsafe { System.alloc(RESERVE) }, Ordering::Relaxed);
    // Libraries panic when they cannot start a thread or a packer.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        give_up_if_short();
        report(panic);
    }));
}

/// For a failure in a C library that may come from memory as well as from the input.
pub fn give_up_if_short() {
    // SAFETY: the layout is not empty, and what is freed was just allocated with it.
    unsafe { System.dealloc(granted(std::hint::black_box(System.alloc(LARGEST_FOREIGN))), LARGEST_FOREIGN) }
}

pub fn give_up() -> ! {
    // The cleaning up can run out too, and then it only exits.
    if !CLEANS_UP.replace(true) {
        while IS_ENDING.swap(true, Ordering::SeqCst) {
            std::thread::sleep(std::time::Duration::MAX);
        }
        // SAFETY: `watch` allocated it with this layout, only one thread gets here, and `free` takes null.
        unsafe { System.dealloc(RESERVED.load(Ordering::Relaxed), RESERVE) };
        _ = std::io::stderr().write_all(MESSAGE.as_bytes());
        cleanup::remove_all_now();
    }
    signal_hook::low_level::exit(2)
}

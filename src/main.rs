/// Each replay takes and frees hundreds of megabytes, which the system allocator would have the kernel zero anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    trace_lens::run()
}

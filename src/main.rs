fn main() -> std::process::ExitCode {
    trace_lens::run()
}

//! The names behind nvprof's call numbers, which are CUPTI's callback ids.

/// The runtime API's calls. Each line holds a number, then the names from that number on. An unused number has `-`.
pub const RUNTIME: &str = include_str!("runtime_calls.txt");
/// The driver API's calls, laid out like `RUNTIME`.
pub const DRIVER: &str = include_str!("driver_calls.txt");

/// The names in `RUNTIME` or `DRIVER`, indexed by callback id.
pub fn by_number(list: &str) -> Vec<Option<&str>> {
    let names = list.lines().flat_map(|line| line.split(' ').skip(1));
    names.map(|name| if name == "-" { None } else { Some(name) }).collect()
}

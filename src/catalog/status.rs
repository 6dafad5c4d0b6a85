//! What a CUDA call returned. The numbers are from `driver_types.h` and `cuda.h`, which agree from CUDA 10.1 on.

use super::CallKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Status(pub u32);

const OUT_OF_MEMORY: u32 = 2;
/// The runtime is unloading, as in a static destructor. Before CUDA 10.1 the runtime's 4 was a launch failure.
const UNLOADING: u32 = 4;
/// Statuses that are part of normal use: "not ready" (600, or 34 in the runtime before CUDA 10.1), and that older
/// runtime's "unloading" (29).
const EXPECTED: [u32; 3] = [600, 34, 29];

/// A status's number, its number in the runtime before CUDA 10.1 (unless a later status reuses that), and its meaning.
type KnownStatus = (u32, Option<u32>, &'static str);

/// Sticky errors: a kernel has faulted, the context is lost, and every later call returns the same status.
const FATAL: [KnownStatus; 10] = [
    (214, None, "an uncorrectable ECC error"),
    (700, Some(77), "an illegal memory access"),
    (702, None, "a kernel that timed out"),
    (710, Some(59), "a device-side assert"),
    (714, Some(72), "a stack overflow in a kernel"),
    (715, Some(73), "an illegal instruction"),
    (716, Some(74), "a misaligned address"),
    (717, Some(75), "an address in the wrong memory space"),
    (718, Some(76), "an invalid program counter"),
    (719, None, "an unspecified launch failure"),
];

const NON_FATAL: [KnownStatus; 13] = [
    (1, Some(11), "an invalid argument"),
    (OUT_OF_MEMORY, None, "out of memory"),
    (9, None, "an invalid launch configuration"),
    (21, None, "an invalid direction of a copy"),
    (35, None, "a driver that is too old for the runtime"),
    (98, None, "an invalid device function"),
    (100, Some(38), "no CUDA device"),
    (209, Some(48), "no kernel image for this GPU"),
    (222, None, "PTX that is too new for the driver"),
    (400, Some(33), "an invalid stream or event"),
    (701, None, "too many resources requested for a launch"),
    (900, None, "a call that is not allowed during a graph capture"),
    (901, None, "an earlier error in a graph capture"),
];

impl Status {
    fn find(self, list: &[KnownStatus]) -> Option<&'static str> {
        list.iter().find(|(number, old, _)| self.0 == *number || Some(self.0) == *old).map(|(.., words)| *words)
    }

    /// The status of a call that failed. `None` for success, and for a status that is part of normal use.
    pub fn unexpected(number: u32) -> Option<Self> {
        if number == 0 || EXPECTED.contains(&number) { None } else { Some(Self(number)) }
    }

    pub fn is_fatal(self) -> bool {
        self.find(&FATAL).is_some()
    }

    pub fn is_out_of_memory(self) -> bool {
        self.0 == OUT_OF_MEMORY
    }

    /// Whether the program lost work when this kind of call returned this status. Libraries probe with other calls, and
    /// expect some of those to fail.
    pub fn loses_work(self, call: CallKind) -> bool {
        let does_work = call.is_launch() || call.waits_for_gpu();
        self.is_fatal() || call.launches_kernels() || does_work && self.0 != UNLOADING
    }

    /// The status as the user reads it, such as "error 700 (an illegal memory access)".
    pub fn in_words(self) -> String {
        match self.find(&FATAL).or(self.find(&NON_FATAL)) {
            Some(words) => format!("error {} ({words})", self.0),
            None => format!("error {}", self.0),
        }
    }
}

//! What to say of a recorded program that failed.

use super::verdict::Conclusion;
use super::{Note, NoteKind};
use crate::base::words;
use crate::inputs::Inputs;
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use signal_hook::low_level::signal_name;

/// A shell, and nsys, give a program that a signal ended this status plus the signal's number.
const SIGNALLED: u8 = 128;
/// The signals that mean a fault in the program, and not a request to stop.
const CRASHES: [i32; 5] = [SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL];

/// "failed (exit status 1)", or "crashed (SIGSEGV, exit status 139)".
fn in_words(status: u8) -> String {
    let signal = i32::from(status.saturating_sub(SIGNALLED));
    match signal_name(signal) {
        Some(name) if CRASHES.contains(&signal) => format!("crashed ({name}, exit status {status})"),
        Some(name) => format!("was killed ({name}, exit status {status})"),
        None => format!("failed (exit status {status})"),
    }
}

/// Leads the headline, which every output shows, with the program's failure.
pub fn with_failure(inputs: &Inputs, mut conclusion: Conclusion) -> Conclusion {
    let trace = inputs.run.trace;
    let Some(status) = trace.exit_status else { return conclusion };
    let failed = in_words(status);
    let has_load = inputs.board().is_some_and(|board| board.stats.gpu_load_mean > Some(0.0));
    let has_stall = conclusion.findings.iter().any(|finding| finding.is_stall());
    if trace.ops.is_empty() && !has_load && !has_stall {
        conclusion.headline = format!("The program {failed}, and no GPU work was recorded");
        conclusion.record_next = None;
    } else {
        let until_then = words::uncapitalised(&conclusion.headline);
        conclusion.headline = format!("The program {failed}; until then, {until_then}");
    }
    let text = format!("The program {failed}, so this is not a whole run. Its own messages may say why.");
    conclusion.notes.insert(0, Note::new(NoteKind::Warning, text));
    conclusion
}

//! What to say of a recorded program that failed.

use super::json::{Note, NoteKind, Report};
use crate::base::words;
use crate::trace::Trace;
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use signal_hook::low_level::signal_name;

/// A shell, and nsys, give a program that a signal ended this status plus the signal's number.
const SIGNALLED: u8 = 128;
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

/// Puts the failure into the headline, which every output shows. `report` has its verdict.
pub fn tell_of_failure(trace: &Trace, report: &mut Report) {
    let Some(status) = trace.exit_status else { return };
    let failed = in_words(status);
    let has_load = report.board.as_ref().is_some_and(|board| board.gpu_load_mean > Some(0.0));
    if trace.ops.is_empty() && !has_load && report.findings.is_empty() {
        report.headline = format!("The program {failed}, and no GPU work was recorded");
        report.record_next = None;
    } else {
        report.headline = format!("The program {failed}; until then, {}", words::uncapitalised(&report.headline));
    }
    let text = format!("The program {failed}, so this is not a whole run. Its own messages may say why.");
    report.notes.insert(0, Note::new(NoteKind::Warning, text));
}

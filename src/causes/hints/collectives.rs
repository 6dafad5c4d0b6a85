//! A summary in which collectives take much of the GPU's time.

use super::{FoundHint, Hint};
use crate::base::{CountAndTime, ratio, words};
use crate::catalog::Family;
use crate::causes::{Code, Tip, exposed_communication};
use crate::inputs::Analysis;

/// A job that overlaps its transfers well has less than this share of its kernels' time in them.
const MUCH: f64 = 0.4;

pub fn collectives(run: &Analysis) -> FoundHint {
    let summary = run.summary.as_ref()?;
    let kinds = run.kinds.list.iter().filter(|kind| kind.class.family == Family::Collective);
    let all: CountAndTime = kinds.clone().map(|kind| kind.sum).sum();
    let share = ratio(all.time, summary.gpu?);
    if share < MUCH {
        return None;
    }
    let title = format!("Communication between GPUs takes {} of the GPU's time", words::percent(share));
    let mut hint = Hint::in_summary(summary, title, all.time)?;
    hint.wording.say(format!(
        "{} take {}, or {} each.",
        words::count(all.count, "collective"),
        words::time(all.time),
        words::time(all.mean())
    ));
    hint.doubt(
        "That includes waiting for the other ranks, and a summary cannot show how much of it ran beside compute.",
    );
    for kind in kinds {
        hint.wording.fact(run.trace.short(kind.name), "", kind.sum);
    }
    hint.suspect(Code::SlowRank, "One late rank looks the same as a slow link. A trace of each rank tells them apart.");
    hint.advising([Tip::new(exposed_communication::CHECK_THE_LINK), Tip::new(exposed_communication::OVERLAP)])
}

//! Says where the GPU's idle time goes, by the run's time account, when no priced cause explains it.

use crate::base::{Duration, Tally, words};
use crate::phases::{PhaseView, time_account};
use crate::timeline::Activity;
use crate::trace::{Captured, Name};

pub struct Idle {
    pub headline: String,
    /// How much idle time there is, what it goes to, and what to do next.
    pub sentence: String,
}

impl Idle {
    pub fn of(phase: &PhaseView) -> Option<Self> {
        if !phase.timeline.is_replayable() || !phase.is_real_loop() || phase.trace.has(Captured::LOST_EVENTS) {
            return None;
        }

        let is_idle = |activity: &Activity| !matches!(activity, Activity::DeviceWork | Activity::Transferring);
        let (activity, time) =
            time_account(phase, phase.spans()).into_iter().find(|(activity, _)| is_idle(activity))?;
        if activity == Activity::Unsettled {
            let time = phase.timeline.mean_over_gpus(|gpu| phase.sum_over_spans(|span| gpu.in_collectives(span)));
            let share = words::percent(phase.share(time));
            let headline = format!("{share} of the time is in collectives: a late rank or the network");
            return Some(Self { headline, sentence: unsettled(phase).to_owned() });
        }
        let is_in_calls = matches!(activity, Activity::Launching | Activity::Managing | Activity::OtherCalls);
        let (what, next) = match activity {
            Activity::Unseen => unseen(phase),
            _ if is_in_calls && 2 * idle_in_first_uses(phase) > time => (
                "one-time work in first calls".to_owned(),
                "Later passes will not pay that. Record several of them to judge the loop.",
            ),
            Activity::Unexplained => (
                "late starts of work that was ready".to_owned(),
                "Something outside the trace may hold the GPU: another process, graphics, or a power state.",
            ),
            _ => (activity.names(&phase.trace.platform).1.to_owned(), next_step(activity)),
        };
        let gpus = phase.timeline.usage.len();
        let (is, seems) = if gpus > 1 { ("The GPUs are", "The GPUs seem") } else { ("The GPU is", "The GPU seems") };
        let subject = if activity == Activity::Unseen { seems } else { is };
        let headline = format!("{subject} idle {} of the time: {what}", words::percent(1.0 - phase.busy_share()));
        let idle = if gpus == 0 { "nothing on the GPU" } else { "no work on the mean GPU" };
        let [idle_time, time] = [phase.time() - phase.worked(), time].map(words::time);
        Some(Self { headline, sentence: format!("Of the {idle_time} with {idle}, {time} goes to {what}. {next}") })
    }
}

/// Says why the trace cannot tell a late rank from a slow network.
fn unsettled(phase: &PhaseView) -> &'static str {
    let collectives = &phase.graph.collectives;
    if collectives.missing() > 0 || collectives.ranks.len() == 1 {
        "The ranks that were given cannot tell which. The note below says what to add."
    } else {
        "Those collectives could not be matched between the ranks, so the trace cannot tell which. Record all ranks \
         over the same steps, with NVTX ranges or PyTorch's profiler, which name the communicators."
    }
}

/// For how long the GPU is idle during one-time work, such as module loads, that falls inside the phase.
fn idle_in_first_uses(phase: &PhaseView) -> Duration {
    let first_uses = phase.clip(phase.tree.start_up.first_uses.iter().map(|first_use| first_use.span));
    first_uses.total() - first_uses.shared_with(&phase.timeline.busy.any)
}

fn next_step(activity: Activity) -> &'static str {
    match activity {
        Activity::Launching | Activity::Syncing | Activity::OtherCalls => {
            "No one fix would save a tenth of the loop; fewer, larger kernels with fewer syncs between them would help."
        }
        Activity::Copying => "Fewer and larger copies, from pinned or prefetched memory, would shorten that.",
        Activity::Managing => "Those calls do not repeat in this trace, so they may be set-up. Record more iterations.",
        Activity::OtherRank => {
            "No rank is slower than the rest, so they seem to take turns, as a pipeline's stages do. More \
             micro-batches in flight would fill those gaps."
        }
        Activity::OtherGpu => {
            "The GPUs take turns. Split each batch, so that one GPU starts on a part while the other works."
        }
        Activity::Profiler => "The program is faster without it. Record fewer kinds of event.",
        _ => "No one fix would save a tenth of the loop. NVTX ranges around the host's stages would name that time.",
    }
}

/// Names the unrecorded work that holds the streams, and what to do next. The evidence is the call before each sync or
/// operation that waits longer than the recorded work explains.
fn unseen(phase: &PhaseView) -> (String, &'static str) {
    let graph = phase.graph;
    let held = |call| {
        let late = graph.host.first_op(call).map_or(graph.self_time(call), |op| graph.lag(op));
        let holder = if late > graph.latency.short_lag { graph.holder_before(call)? } else { return None };
        Some(((graph.host.calls.name[holder], graph.is_lost(holder)), late))
    };
    let holders: Tally<(Name, bool)> = phase.calls().filter_map(held).collect();
    match holders.ranked().first() {
        Some(((_, true), _)) => {
            ("kernels that the profiler lost".to_owned(), "The GPU was probably busy then. Record a shorter run.")
        }
        Some(((call, false), _)) => (
            format!("streams held by {}", phase.trace.shown(*call)),
            "The trace does not show that work, so nothing is priced. Shorten it, or give it a stream of its own.",
        ),
        None => (
            "syncs that outlast the recorded work".to_owned(),
            "They wait for something that the trace does not show, so nothing is priced.",
        ),
    }
}

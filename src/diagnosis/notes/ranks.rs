//! Notes on a job's ranks: those that are missing, that share a GPU, or that came late only once.

use super::{Note, NoteKind};
use crate::base::{Counts, Duration, Id, Span, words};
use crate::causes::{Code, Suspect};
use crate::phases::PhaseView;
use crate::timeline::{Collectives, RankId};
use crate::trace::{GpuId, Pattern, Recorder};
use std::collections::{BTreeMap, BTreeSet};

/// A note lists at most this many ranges of missing ranks.
const MAX_LISTED: usize = 4;
/// Time in collectives, or lateness at the first one, is mentioned from this share of the loop. A guess.
const NOTABLE_SHARE: f64 = 0.05;
/// The quickest collective of one size is a yardstick for the others if there are this many for each rank. A guess.
const MIN_ALIKE: usize = 3;

pub fn notes(phase: &PhaseView) -> Vec<Note> {
    let mut notes = Vec::from_iter(missing(phase));
    notes.extend(sharing(phase));
    let unproven = phase.lateness.map(|lateness| lateness.unproven).unwrap_or_default();
    if phase.share(unproven) >= NOTABLE_SHARE {
        let text = format!(
            "The ranks come to their first collective up to {} apart. That is not counted as a slow rank: profilers \
             start at different moments. Record more steps to tell.",
            words::time(unproven)
        );
        notes.push(Note::new(NoteKind::Observation, text));
    }
    notes
}

fn sharing(phase: &PhaseView) -> Option<Note> {
    let collectives = &phase.graph.collectives;
    let they = if phase.trace.platform.is_rocm { "They may" } else { "Unless they run under MPS they" };
    let ranks = &collectives.ranks;
    let tenants: Counts<GpuId> = ranks.iter().map(|rank| rank.gpu).collect();
    let crowded = ranks.iter().find(|rank| tenants.of(&rank.gpu) > 1)?.gpu;
    let sharers: Vec<RankId> = ranks.keys().filter(|rank| ranks[*rank].gpu == crowded).collect();
    let sharers = collectives.in_words(&sharers);
    let text = format!("One GPU serves {sharers}. {they} take turns on it, which makes every collective slower.");
    Some(Note::new(NoteKind::Observation, text))
}

fn missing(phase: &PhaseView) -> Option<Note> {
    let collectives = &phase.graph.collectives;
    let count = collectives.ranks.len();
    if count == 0 || collectives.missing() == 0 && (count > 1 || collectives.size == Some(1)) {
        return None;
    }
    let they_spend = if count == 1 { "It spends" } else { "They spend" };
    let recorded = match (collectives.size, count) {
        (Some(size), 1) => format!("Only {} of {size} was given.", collectives.ranks.raw[0].name),
        (Some(size), _) => format!("Only {count} of {size} ranks were given."),
        (None, _) => "Only one rank was given.".to_owned(),
    };
    let unsettled = phase.mean_time(|gpu| &gpu.unsettled);
    let time = words::time(unsettled);
    let share = phase.share(unsettled);
    let waited = phase.mean_time(|gpu| &gpu.waiting);
    let percent = words::percent(share);
    let mut seen = format!("{they_spend} {time}, {percent} of the loop, in collectives with nothing beside them");
    if phase.share(waited) >= NOTABLE_SHARE {
        seen += &format!(" (besides {} of waiting for each other)", words::time(waited));
    }
    let files = if phase.trace.platform.recorder == Some(Recorder::PyTorch) { "traces" } else { "profiles" };
    let ranks = absent(collectives);
    let settle = format!("To settle it, give `trace-lens analyze` the {files} of {ranks} too, from the same run.");
    if share < NOTABLE_SHARE {
        seen += ", so no missing rank is much later. The missing ones may be waiting.";
        return Some(Note::new(NoteKind::NotChecked, format!("{recorded} {seen} {settle}")));
    }
    let waiting = surely_waiting(phase);
    let mut check = format!("{recorded} {seen}: that is a late rank or the network.");
    if phase.share(waiting) >= NOTABLE_SHARE {
        let time = words::time(waiting);
        check += &format!(" At least {time} looks like waiting, since the same messages also pass faster (inferred).");
    }
    Some(Suspect { code: Code::SlowRank, check: words::uncapitalised(&format!("{check} {settle}")) }.into())
}

/// "ranks 1, 2 and 4 to 7".
fn absent(collectives: &Collectives) -> String {
    let present: Option<BTreeSet<usize>> = collectives.ranks.iter().map(|rank| Some(rank.number? as usize)).collect();
    let (Some(present), Some(size)) = (present, collectives.size) else { return "the other ranks".to_owned() };
    let starts = std::iter::once(0).chain(present.iter().map(|number| number + 1));
    let ends = present.iter().copied().chain([size]);
    let in_words = |(start, end)| if start + 1 == end { format!("{start}") } else { format!("{start} to {}", end - 1) };
    let stretches: Vec<String> = starts.zip(ends).filter(|(start, end)| start < end).map(in_words).collect();
    format!("{} {}", if collectives.missing() == 1 { "rank" } else { "ranks" }, words::list(&stretches, MAX_LISTED))
}

/// How much longer the mean rank's collectives took, with nothing beside them, than the quickest of their size.
fn surely_waiting(phase: &PhaseView) -> Duration {
    let collectives = &phase.graph.collectives;
    let mut alike: BTreeMap<(Pattern, Option<usize>, u64), Vec<_>> = BTreeMap::new();
    for member in collectives.all_members().filter(|member| phase.contains(member.transfer.end)) {
        let collective = collectives.list[member.collective];
        if let Some(bytes) = collective.bytes.filter(|_| collective.pattern.binds_all()) {
            alike.entry((collective.pattern, collective.ranks, bytes)).or_default().push(member);
        }
    }
    let mut waiting = Duration::ZERO;
    for members in alike.values().filter(|members| members.len() >= MIN_ALIKE * collectives.ranks.len()) {
        let quickest = members.iter().map(|member| member.transfer.len()).min().unwrap_or_default();
        // The run's first collective may only show when the profilers started.
        for member in members.iter().filter(|member| member.collective.index() > 0) {
            let over = Span::new(member.transfer.start, member.transfer.end - quickest);
            waiting += phase.timeline.usage_of(member.rank).unsettled.within(over);
        }
    }
    waiting.per(collectives.ranks.len())
}

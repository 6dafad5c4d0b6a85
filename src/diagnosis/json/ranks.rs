//! What the report says of a job's ranks: their table, how they spend the loop, and those that are missing.

use super::{Note, NoteKind};
use crate::base::{Counts, Duration, Id, Span, SpanSet, words};
use crate::causes::{Code, Suspect};
use crate::inputs::Analysis;
use crate::phases::{RankCollectives, collective_table};
use crate::timeline::{Collectives, GpuUsage, RankId};
use crate::trace::{GpuId, Host, Pattern, Recorder};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// With more GPUs than this, only the least and the most busy are named.
const MAX_LISTED: usize = 4;
/// Time in collectives, or a difference between GPUs, is worth a word from this share of the loop.
const NOTABLE: f64 = 0.05;
/// It takes this many collectives of one size to know how quick one can be.
const MIN_ALIKE: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RanksJson {
    /// How many the job has, in the inputs or not.
    pub size: Option<usize>,
    pub rows: Vec<RankRow>,
}

/// Its first five times add up to the steady state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankRow {
    pub name: String,
    pub rank: Option<u32>,
    /// Hosts are numbered from 1.
    pub host: Option<usize>,
    pub working_s: f64,
    pub transfer_s: f64,
    pub waiting_s: f64,
    /// In collectives with ranks that were not recorded.
    pub unsettled_s: f64,
    pub idle_s: f64,
    /// Behind the typical rank, summed over the steps.
    pub late_s: Option<f64>,
    pub collectives: Vec<CollectiveRow>,
}

/// One rank's kernels of one sort of collective, whatever ran beside them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectiveRow {
    pub collective: String,
    /// The size of the communicator.
    pub ranks: Option<usize>,
    pub count: usize,
    /// How many of them this rank joined last.
    pub last: usize,
    pub waiting_s: f64,
    pub transfer_s: f64,
}

pub fn table(run: &Analysis) -> Result<Option<RanksJson>> {
    let collectives = &run.graph.collectives;
    let window = run.phases.window;
    let (mut rows, mut hosts): (Vec<RankRow>, Vec<Host>) = Default::default();
    for ((id, rank), load) in collectives.ranks.iter_enumerated().zip(&run.loads) {
        hosts.extend(rank.host.filter(|host| !hosts.contains(host)));
        rows.push(RankRow {
            name: rank.name.clone(),
            rank: rank.number,
            host: hosts.iter().position(|host| Some(*host) == rank.host).map(|place| place + 1),
            working_s: load.working.within(window).seconds(),
            transfer_s: load.transferring.within(window).seconds(),
            waiting_s: load.waiting.within(window).seconds(),
            unsettled_s: load.unsettled.within(window).seconds(),
            idle_s: (window.len() - load.occupied.within(window)).seconds(),
            late_s: run.lateness.as_ref().map(|lateness| lateness.of(id).time.seconds()),
            collectives: Vec::new(),
        });
    }
    for RankCollectives { rank, sort: (pattern, ranks), count, last, waiting, transfer } in collective_table(run)? {
        rows[rank.index()].collectives.push(CollectiveRow {
            collective: pattern.label().to_owned(),
            ranks,
            count,
            last,
            waiting_s: waiting.seconds(),
            transfer_s: transfer.seconds(),
        });
    }
    Ok(if rows.is_empty() { None } else { Some(RanksJson { size: collectives.size, rows }) })
}

/// With several GPUs, one that is busy would hide one that starves.
pub fn each_gpu(run: &Analysis) -> Option<String> {
    let share = |load: &GpuUsage| words::percent(run.share_of_loop(load.worked(run.phases.window)));
    let named = |load: &GpuUsage| format!("{} for {}", load.name(&run.graph), share(load));
    let by_work = |load: &&GpuUsage| load.worked(run.phases.window);
    let least = run.loads.iter().min_by_key(by_work)?;
    let most = run.loads.iter().rev().max_by_key(by_work)?;
    let each = match run.loads.len() {
        _ if run.share_of_loop(by_work(&most) - by_work(&least)) < NOTABLE => return None,
        ..=MAX_LISTED => words::list(&run.loads.iter().map(named).collect::<Vec<_>>(), MAX_LISTED),
        _ => format!("from {} to {}", named(least), named(most)),
    };
    Some(format!("Each GPU worked for a share of the loop: {each}."))
}

/// Whether it is a rank or the network.
pub fn collectives(run: &Analysis) -> Option<String> {
    let collectives = &run.graph.collectives;
    let window = run.phases.window;
    if !collectives.list.iter().any(|collective| collective.is_whole) || collectives.ranks.len() < 2 {
        return None;
    }
    let share = |time: fn(&GpuUsage) -> &SpanSet| {
        words::percent(run.share_of_loop(run.mean_load(|load| time(load).within(window))))
    };
    Some(format!(
        "The mean rank spends {} of the loop just waiting in collectives, and {} just transferring, which counts as work.",
        share(|load| &load.waiting),
        share(|load| &load.transferring)
    ))
}

pub fn notes(run: &Analysis) -> Vec<Note> {
    let mut notes = Vec::from_iter(missing(run));
    notes.extend(sharing(&run.graph.collectives));
    let unproven = run.lateness.as_ref().map(|lateness| lateness.unproven).unwrap_or_default();
    if run.share_of_loop(unproven) >= NOTABLE {
        let text = format!(
            "The ranks come to their first collective up to {} apart. That is not counted as a slow rank: profilers \
             start at different moments. Record more steps to tell.",
            words::time(unproven)
        );
        notes.push(Note::new(NoteKind::Observation, text));
    }
    notes
}

fn sharing(collectives: &Collectives) -> Option<Note> {
    let ranks = &collectives.ranks;
    let tenants: Counts<GpuId> = ranks.iter().map(|rank| rank.gpu).collect();
    let crowded = ranks.iter().find(|rank| tenants.of(&rank.gpu) > 1)?.gpu;
    let sharers: Vec<RankId> = ranks.keys().filter(|rank| ranks[*rank].gpu == crowded).collect();
    let text = format!(
        "One GPU serves {}. Unless they run under MPS they take turns on it, which makes every collective slower.",
        collectives.in_words(&sharers)
    );
    Some(Note::new(NoteKind::Observation, text))
}

fn missing(run: &Analysis) -> Option<Note> {
    let collectives = &run.graph.collectives;
    let count = collectives.ranks.len();
    if count == 0 || collectives.missing() == 0 && (count > 1 || collectives.size == Some(1)) {
        return None;
    }
    let (who, spends) = if count == 1 { ("It", "spends") } else { ("They", "spend") };
    let recorded = match (collectives.size, count) {
        (Some(size), 1) => format!("Only {} of {size} was given.", collectives.ranks.raw[0].name),
        (Some(size), _) => format!("Only {count} of {size} ranks were given."),
        (None, _) => "Only one rank was given.".to_owned(),
    };
    let unsettled = run.mean_load(|load| load.unsettled.within(run.phases.window));
    let time = words::time(unsettled);
    let share = run.share_of_loop(unsettled);
    let waited = run.mean_load(|load| load.waiting.within(run.phases.window));
    let mut seen = format!(
        "{who} {spends} {time}, {} of the loop, in collectives with nothing beside them",
        words::percent(share)
    );
    if run.share_of_loop(waited) >= NOTABLE {
        seen += &format!(" (besides {} of waiting for each other)", words::time(waited));
    }
    let settle = files_to_add(run);
    if share < NOTABLE {
        let text =
            format!("{recorded} {seen}, so no missing rank is much later. The missing ones may be waiting. {settle}");
        return Some(Note::new(NoteKind::NotChecked, text));
    }
    let waiting = surely_waiting(run);
    let varying = match run.share_of_loop(waiting) >= NOTABLE {
        true => format!(
            " At least {} looks like waiting, since the same messages also pass faster (inferred).",
            words::time(waiting)
        ),
        false => String::new(),
    };
    let check = format!("{recorded} {seen}: that is a late rank or the network.{varying} {settle}");
    Some(Suspect { code: Code::SlowRank, check: words::uncapitalised(&check) }.into())
}

fn files_to_add(run: &Analysis) -> String {
    let files = if run.trace.platform.recorder == Some(Recorder::PyTorch) { "traces" } else { "profiles" };
    format!(
        "To settle it, give `trace-lens analyze` the {files} of {} too, from the same run.",
        absent(&run.graph.collectives)
    )
}

/// "ranks 1, 2 and 4 to 7".
fn absent(collectives: &Collectives) -> String {
    let present: Option<BTreeSet<usize>> = collectives.ranks.iter().map(|rank| Some(rank.number? as usize)).collect();
    let (Some(present), Some(size)) = (present, collectives.size) else { return "the other ranks".to_owned() };
    let starts = std::iter::once(0).chain(present.iter().map(|number| number + 1));
    let ends = present.iter().copied().chain([size]);
    let in_words = |(start, end): (usize, usize)| {
        if start + 1 == end { start.to_string() } else { format!("{start} to {}", end - 1) }
    };
    let stretches: Vec<String> = starts.zip(ends).filter(|(start, end)| start < end).map(in_words).collect();
    format!("{} {}", if collectives.missing() == 1 { "rank" } else { "ranks" }, words::list(&stretches, MAX_LISTED))
}

/// On the mean rank: how much longer collectives took, with nothing beside them, than the quickest of their size.
fn surely_waiting(run: &Analysis) -> Duration {
    let collectives = &run.graph.collectives;
    let mut alike: BTreeMap<(Pattern, Option<usize>, u64), Vec<_>> = BTreeMap::new();
    for member in collectives.all_members().filter(|member| run.phases.window.contains(member.transfer.end)) {
        let collective = collectives.list[member.collective];
        if let Some(bytes) = collective.bytes.filter(|_| collective.pattern.binds_all()) {
            alike.entry((collective.pattern, collective.ranks, bytes)).or_default().push(member);
        }
    }
    let mut waiting = Duration::ZERO;
    for members in alike.values().filter(|members| members.len() >= MIN_ALIKE * collectives.ranks.len()) {
        let quickest = members.iter().map(|member| member.transfer.len()).min().unwrap_or_default();
        // The first may only show when the profilers started.
        for member in members.iter().filter(|member| member.collective.index() > 0) {
            let over = Span::new(member.transfer.start, member.transfer.end - quickest);
            waiting += run.loads[member.rank.index()].unsettled.within(over);
        }
    }
    waiting.per(collectives.ranks.len())
}

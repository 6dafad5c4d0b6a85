//! Aligns the clocks of a job's files, given that a collective ends on all of its ranks at about the same time. A file
//! is "tied" once it is aligned with the first rank, or with a file that is.

use super::handovers;
use super::periods::{Fit, Periods};
use crate::base::{Duration, Span, micros, millis, ratio, secs, words};
use crate::catalog::bare;
use crate::read::format::{ClockPriority, FilePart};
use crate::trace::{Host, Name, Pattern, StreamId};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// At most this many series of collectives are tried for a file, to bound the cost.
const MAX_SERIES: usize = 8;
/// The search ends when this many files in a row have tied no other file, to bound the cost.
const MAX_FRUITLESS_FILES: usize = 16;
/// For two files from one host, an offset within this of the wall clock's is tried first. A guess.
const MAX_SAME_HOST_SKEW: Duration = millis(1);
/// Two hosts' wall clocks are expected to agree to within this. A guess.
const MAX_SYNCED_HOST_SKEW: Duration = secs(1);
/// A fit is accepted if its miss is at most this, or at most the transfer time if that is longer. A guess.
const END_TOLERANCE: Duration = micros(25);
/// If the wall clocks say that two files do not overlap in time, only a fit this close ties them. A guess.
const MAX_MISS_TO_OVERRULE_CLOCKS: Duration = micros(10);

/// The collectives of one kernel and communicator on one stream, on the wall clock and sorted by end.
struct CollectiveSeries {
    kernel: String,
    pattern: Pattern,
    communicator: Option<u64>,
    spans: Vec<Span>,
}

struct RankFile {
    /// The file's index among the parts.
    index: usize,
    host: Option<Host>,
    series: Vec<CollectiveSeries>,
    /// The correction to the file's clock, once it is known.
    fit: Option<Fit>,
}

impl RankFile {
    fn new(index: usize, part: &FilePart) -> Option<Self> {
        let events = &part.events;
        let patterns = part.events.collective_patterns();
        let epoch = events.clock.epoch.unwrap_or_default();
        let mut spans_by_key: BTreeMap<(StreamId, Name, Pattern, Option<u64>), Vec<Span>> = BTreeMap::new();
        for op in events.ops.iter() {
            if let Some(message) = events.message_of(op, &patterns) {
                let key = (op.stream, op.name, message.pattern.unwrap_or_default(), message.communicator);
                spans_by_key.entry(key).or_default().push(op.span.shifted(epoch));
            }
        }
        // The processes of one file share its clock, so one of them is enough.
        let process = spans_by_key.keys().map(|(stream, ..)| events.streams[*stream].process).min()?;
        let mut series = Vec::new();
        for ((stream, name, pattern, communicator), mut spans) in spans_by_key {
            if events.streams[stream].process == process && spans.len() > 1 {
                spans.sort_unstable_by_key(|span| span.end);
                series.push(CollectiveSeries { kernel: bare(events.recorded(name)), pattern, communicator, spans });
            }
        }
        series.sort_by_key(|series| (!series.pattern.binds_all(), Reverse(series.spans.len())));
        series.truncate(MAX_SERIES);
        Some(Self { index, host: events.job.host_of(process), series, fit: None })
    }

    fn apply(&mut self, fit: Fit) {
        for span in self.series.iter_mut().flat_map(|series| &mut series.spans) {
            *span = span.shifted(fit.offset + (span.end - fit.around).scaled(fit.drift));
        }
        self.fit = Some(fit);
    }

    /// The best fit of this file's collectives to those of `tied`. Ranks that run in step also have similar collectives
    /// that they do not share, so a shared communicator id wins, and then the series whose kernels end together though
    /// they began far apart.
    fn fit_to(&self, tied: &RankFile) -> Option<Fit> {
        let mut fits = Vec::new();
        for series in self.series.iter().filter(|series| series.pattern.binds_all()) {
            for reference in tied.series.iter().filter(|reference| series.may_be(reference)) {
                let is_named = series.communicator.is_some() && series.communicator == reference.communicator;
                fits.extend(self.fit_series(series, tied, reference).map(|fit| (is_named, fit)));
            }
        }
        let proof = |fit: &Fit| ratio(fit.waiting + micros(1), fit.miss + micros(1));
        let best = fits.into_iter().max_by(|a, b| a.0.cmp(&b.0).then(proof(&a.1).total_cmp(&proof(&b.1))));
        best.map(|(_, fit)| fit)
    }

    fn fit_series(&self, series: &CollectiveSeries, tied: &RankFile, reference: &CollectiveSeries) -> Option<Fit> {
        let periods = Periods::new(&series.spans, &reference.spans);
        let expected = tied.offset();
        let is_close = |fit: &Fit| fit.miss <= END_TOLERANCE.max(fit.transfer);
        if self.shares_host(tied)
            && let Some(near) = periods.fit(expected, Some(MAX_SAME_HOST_SKEW)).filter(is_close)
        {
            return Some(near);
        }
        let fit = periods.fit(expected, None).filter(is_close)?;
        // One host has one clock, and the ends of a long transfer do differ.
        if self.shares_host(tied) && (fit.offset - expected).abs() <= fit.transfer {
            return Some(Fit { offset: expected, drift: 0.0, ..fit });
        }
        let is_likely = series.extent().shifted(expected).widened(MAX_SYNCED_HOST_SKEW).touches(reference.extent());
        if is_likely || fit.miss <= MAX_MISS_TO_OVERRULE_CLOCKS { Some(fit) } else { None }
    }

    /// A fit for a file that shares no collective with the tied files. A tied file from the same host is the best
    /// guide. Failing that, sends and receives are matched with the previous rank only, as a pipeline's stages look
    /// alike.
    fn fit_loosely(&self, tied: &[RankFile]) -> Option<Fit> {
        if let Some(neighbour) = tied.iter().find(|other| self.shares_host(other)) {
            return neighbour.fit;
        }
        let before = tied.iter().filter(|other| other.index < self.index).max_by_key(|other| other.index)?;
        handovers::fit(&self.handovers(), &before.handovers(), before.offset())
    }

    /// The communication kernels that do not involve all ranks, such as sends and receives, sorted by end.
    fn handovers(&self) -> Vec<Span> {
        let loose = self.series.iter().filter(|series| !series.pattern.binds_all());
        let mut spans: Vec<Span> = loose.flat_map(|series| &series.spans).copied().collect();
        spans.sort_unstable_by_key(|span| span.end);
        spans
    }

    fn shares_host(&self, other: &RankFile) -> bool {
        self.host.is_some() && self.host == other.host
    }

    fn offset(&self) -> Duration {
        self.fit.map_or(Duration::ZERO, |fit| fit.offset)
    }
}

impl CollectiveSeries {
    fn may_be(&self, other: &CollectiveSeries) -> bool {
        self.kernel == other.kernel && self.communicator.zip(other.communicator).is_none_or(|(a, b)| a == b)
    }

    fn extent(&self) -> Span {
        self.spans[0].hull(self.spans[self.spans.len() - 1])
    }
}

/// Corrects the wall clock of each profile whose collectives fit those of the first rank, or of one that is tied to it.
pub fn tie(parts: &mut [FilePart]) {
    let profiles = parts.par_iter().enumerate().filter(|(_, part)| part.format().standing == ClockPriority::Profile);
    let mut pending: Vec<RankFile> = profiles.filter_map(|(index, part)| RankFile::new(index, part)).collect();
    let mut tied: Vec<RankFile> = Vec::new();
    while !pending.is_empty() {
        let mut first = pending.remove(0);
        if let Some(fit) = first.fit_loosely(&tied) {
            first.apply(fit);
        }
        tied.extend(spread(first, &mut pending));
    }
    correct(parts, &tied);
}

/// Ties the files of `pending` that share collectives with `first`, directly or through other files. Returns `first`
/// and those files.
fn spread(first: RankFile, pending: &mut Vec<RankFile>) -> Vec<RankFile> {
    let mut tied = vec![first];
    let mut next = 0;
    let mut fruitless = 0;
    while !pending.is_empty() && next < tied.len() && fruitless < MAX_FRUITLESS_FILES {
        pending.par_iter_mut().for_each(|file| {
            if let Some(fit) = file.fit_to(&tied[next]) {
                file.apply(fit);
            }
        });
        let before = tied.len();
        tied.extend(pending.extract_if(.., |file| file.fit.is_some()));
        next += 1;
        fruitless = if tied.len() > before { 0 } else { fruitless + 1 };
    }
    tied
}

fn correct(parts: &mut [FilePart], tied: &[RankFile]) {
    let fits = || tied.iter().filter_map(|file| file.fit);
    let Some(miss) = fits().map(|fit| fit.miss).max() else { return };
    let mut how = format!("by the ends of collectives, to within about {}", words::time(miss.max(micros(1))));
    let apart = fits().map(|fit| fit.offset.abs()).max().unwrap_or_default();
    if apart > miss.max(END_TOLERANCE) && tied.iter().all(|file| parts[file.index].events.clock.epoch.is_some()) {
        how += &format!("; the clocks were up to {} apart", words::time(apart));
    }
    if fits().any(|fit| fit.drift != 0.0) {
        how += ", and their drift was taken out";
    }
    for file in tied {
        let part = &mut parts[file.index];
        let epoch = part.events.clock.epoch.unwrap_or_default();
        part.events.clock.epoch = Some(epoch + file.offset());
        if let Some(fit) = file.fit {
            if fit.drift != 0.0 {
                part.events.stretch(fit.drift, fit.around - epoch);
            }
            part.tied = Some(how.clone());
        }
    }
}

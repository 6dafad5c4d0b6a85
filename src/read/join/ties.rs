//! Ties the clocks of a job's files: a collective ends on all of its ranks at about one time.

use super::handovers;
use super::periods::{Fit, Periods};
use crate::base::{Duration, Span, micros, millis, ratio, secs, words};
use crate::catalog::bare;
use crate::read::format::{ClockPriority, FilePart};
use crate::trace::{Host, Name, Pattern, StreamId};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Only the longest series of a file are tried.
const MAX_SERIES: usize = 8;
/// The search ends when this many files in a row have tied no other.
const MAX_IN_VAIN: usize = 16;
/// Two profilers on one host agree to within this, and two hosts that keep their clocks to within the second.
const SAME_HOST: Duration = millis(1);
const KEPT_CLOCKS: Duration = secs(1);
/// The ends of one collective may always differ by this much, and by its transfer time if that is more.
const CLOSE: Duration = micros(25);
/// Only a fit this close overrules clocks that say that two files are of different runs.
const BEYOND_DOUBT: Duration = micros(10);

/// The collectives of one kernel and communicator on one stream, on the wall clock and by their ends.
struct CollectiveSeries {
    kernel: String,
    pattern: Pattern,
    communicator: Option<u64>,
    spans: Vec<Span>,
}

struct RankFile {
    /// Its place among the parts.
    place: usize,
    host: Option<Host>,
    series: Vec<CollectiveSeries>,
    /// The corrections that tie it, once they are known.
    fit: Option<Fit>,
}

impl RankFile {
    fn new(place: usize, part: &FilePart) -> Option<Self> {
        let events = &part.events;
        let patterns = part.events.collective_patterns();
        let epoch = events.clock.epoch.unwrap_or_default();
        let mut found: BTreeMap<(StreamId, Name, Pattern, Option<u64>), Vec<Span>> = BTreeMap::new();
        for op in events.ops.iter() {
            if let Some(message) = events.message_of(op, &patterns) {
                let key = (op.stream, op.name, message.pattern.unwrap_or_default(), message.communicator);
                found.entry(key).or_default().push(op.span.shifted(epoch));
            }
        }
        // The processes of one file share its clock, so one of them is enough.
        let process = found.keys().map(|(stream, ..)| events.streams[*stream].process).min()?;
        let mut series = Vec::new();
        for ((stream, name, pattern, communicator), mut spans) in found {
            if events.streams[stream].process == process && spans.len() > 1 {
                spans.sort_unstable_by_key(|span| span.end);
                series.push(CollectiveSeries { kernel: bare(events.recorded(name)), pattern, communicator, spans });
            }
        }
        series.sort_by_key(|one| (!one.pattern.binds_all(), Reverse(one.spans.len())));
        series.truncate(MAX_SERIES);
        Some(Self { place, host: events.job.host_of(process), series, fit: None })
    }

    fn apply(&mut self, fit: Fit) {
        for span in self.series.iter_mut().flat_map(|series| &mut series.spans) {
            *span = span.shifted(fit.offset + (span.end - fit.around).scaled(fit.drift));
        }
        self.fit = Some(fit);
    }

    /// Ranks in step have like collectives of their own too. Those that they share show it by ending together though
    /// they began apart.
    fn fit_to(&self, tied: &RankFile) -> Option<Fit> {
        let mut fits = Vec::new();
        for own in self.series.iter().filter(|own| own.pattern.binds_all()) {
            for theirs in tied.series.iter().filter(|theirs| own.may_be(theirs)) {
                let is_named = own.communicator.is_some() && own.communicator == theirs.communicator;
                fits.extend(self.fit_series(own, tied, theirs).map(|fit| (is_named, fit)));
            }
        }
        let proof = |fit: &Fit| ratio(fit.waiting + micros(1), fit.miss + micros(1));
        let best = fits.into_iter().max_by(|a, b| a.0.cmp(&b.0).then(proof(&a.1).total_cmp(&proof(&b.1))));
        best.map(|(_, fit)| fit)
    }

    fn fit_series(&self, own: &CollectiveSeries, tied: &RankFile, theirs: &CollectiveSeries) -> Option<Fit> {
        let periods = Periods::new(&own.spans, &theirs.spans);
        let expected = tied.offset();
        let is_close = |fit: &Fit| fit.miss <= CLOSE.max(fit.transfer);
        if self.shares_host(tied)
            && let Some(near) = periods.fit(expected, Some(SAME_HOST)).filter(is_close)
        {
            return Some(near);
        }
        let fit = periods.fit(expected, None).filter(is_close)?;
        // One host has one clock, and the ends of a long transfer do differ.
        if self.shares_host(tied) && (fit.offset - expected).abs() <= fit.transfer {
            return Some(Fit { offset: expected, drift: 0.0, ..fit });
        }
        let is_likely = own.extent().shifted(expected).widened(KEPT_CLOCKS).touches(theirs.extent());
        if is_likely || fit.miss <= BEYOND_DOUBT { Some(fit) } else { None }
    }

    /// For a file that shares no collective with those that are tied. Sends and receives say less than a shared host
    /// does, and a pipeline's stages are so alike that only the rank before is tried.
    fn fit_loosely(&self, tied: &[RankFile]) -> Option<Fit> {
        if let Some(neighbour) = tied.iter().find(|other| self.shares_host(other)) {
            return neighbour.fit;
        }
        let before = tied.iter().filter(|other| other.place < self.place).max_by_key(|other| other.place)?;
        handovers::fit(&self.handovers(), &before.handovers(), before.offset())
    }

    /// The kernels that do not hold all ranks, by their ends.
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
    let mut pending: Vec<RankFile> = profiles.filter_map(|(place, part)| RankFile::new(place, part)).collect();
    if pending.len() < 2 {
        return;
    }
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

/// `first`, and the files that share collectives with it or with one of those.
fn spread(first: RankFile, pending: &mut Vec<RankFile>) -> Vec<RankFile> {
    let mut tied = vec![first];
    let mut next = 0;
    let mut in_vain = 0;
    while !pending.is_empty() && next < tied.len() && in_vain < MAX_IN_VAIN {
        pending.par_iter_mut().for_each(|file| {
            if let Some(fit) = file.fit_to(&tied[next]) {
                file.apply(fit);
            }
        });
        let before = tied.len();
        tied.extend(pending.extract_if(.., |file| file.fit.is_some()));
        next = next + 1;
        in_vain = if tied.len() > before { 0 } else { in_vain + 1 };
    }
    tied
}

fn correct(parts: &mut [FilePart], tied: &[RankFile]) {
    let fits = || tied.iter().filter_map(|file| file.fit);
    let Some(miss) = fits().map(|fit| fit.miss).max() else { return };
    let mut how = format!("by the ends of collectives, to within about {}", words::time(miss.max(micros(1))));
    let apart = fits().map(|fit| fit.offset.abs()).max().unwrap_or_default();
    if apart > miss.max(CLOSE) && tied.iter().all(|file| parts[file.place].events.clock.epoch.is_some()) {
        how += &format!("; the clocks were up to {} apart", words::time(apart));
    }
    if fits().any(|fit| fit.drift != 0.0) {
        how += ", and their drift was taken out";
    }
    for file in tied {
        let part = &mut parts[file.place];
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

//! Chooses the lanes of a stretch, and fills them as recorded or as predicted.

use super::blocks::{Block, Class, Merger};
use crate::analysis::account::{Activity, parts_of};
use crate::analysis::{Analysis, Fix, Schedule, StepCut};
use crate::causes::{Example, Place};
use crate::diagnosis::{Cure, Diagnosis};
use crate::trace::*;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Ranges(ThreadId),
    Thread(ThreadId),
    Stream(StreamId),
    Dla(StreamId),
    GpuLoad,
    CpuLoad,
}

#[derive(Clone, Debug)]
pub struct Lane {
    pub label: String,
    pub tracks: Vec<Track>,
}

enum Prediction<'a> {
    Replayed(&'a Fix, Schedule),
    /// This stretch is cut out of the recording.
    Cut(Span),
}

/// A diagnosed run, ready to be drawn.
pub struct Scene<'a> {
    pub run: &'a Analysis<'a>,
    pub diagnosis: &'a Diagnosis,
    prediction: Option<Prediction<'a>>,
    /// By range: the latest end of its thread's ranges so far, which unlike their own ends is sorted.
    reach: Vec<Nanos>,
}

fn rows_touching(rows: std::ops::Range<usize>, window: Span, span: impl Fn(usize) -> Span) -> std::ops::Range<usize> {
    let first_where = |is_past: &dyn Fn(Span) -> bool| {
        let (mut low, mut high) = (rows.start, rows.end);
        while low < high {
            let middle = low + (high - low) / 2;
            if is_past(span(middle)) { high = middle } else { low = middle + 1 }
        }
        low
    };
    first_where(&|span| span.end >= window.start)..first_where(&|span| span.start > window.end)
}

impl<'a> Scene<'a> {
    pub fn new(run: &'a Analysis<'a>, diagnosis: &'a Diagnosis) -> Self {
        let example = diagnosis.lead.and_then(|lead| diagnosis.examples[lead].as_ref());
        let prediction = match (&diagnosis.cure, example) {
            (Some(Cure::Replay(fix)), _) => Some(run.schedule_with(fix))
                .filter(|times| times.end.is_some())
                .map(|times| Prediction::Replayed(fix, times)),
            (Some(Cure::Shorten(by)), Some(Example { stall, .. })) => {
                Some(Prediction::Cut(Span::new(stall.span.start, stall.span.end.min(stall.span.start + by))))
            }
            _ => None,
        };
        Self { prediction, ..Self::as_recorded(run, diagnosis) }
    }

    /// A scene with no prediction, which saves a replay.
    pub fn as_recorded(run: &'a Analysis<'a>, diagnosis: &'a Diagnosis) -> Self {
        let ranges = &run.trace.ranges;
        let mut reach: Vec<Nanos> = ranges.span.iter().map(|span| span.end).collect();
        (1..reach.len())
            .filter(|row| ranges.thread[*row] == ranges.thread[row - 1])
            .for_each(|row| reach[row] = reach[row].max(reach[row - 1]));
        Self { run, diagnosis, prediction: None, reach }
    }

    pub fn has_prediction(&self) -> bool {
        self.prediction.is_some()
    }

    fn prediction(&self, predicted: bool) -> Option<&Prediction<'a>> {
        self.prediction.as_ref().filter(|_| predicted)
    }

    fn after_cut(&self, span: Span, predicted: bool) -> Span {
        let Some(Prediction::Cut(cut)) = self.prediction(predicted) else { return span };
        let moved = |time: Nanos| time - cut.overlap(Span::new(cut.start, time));
        Span::new(moved(span.start), moved(span.end))
    }

    pub fn step_span(&self, step: usize, predicted: bool) -> Span {
        match self.prediction(predicted) {
            Some(Prediction::Replayed(_, times)) => Span::new(times.step_start[step], times.step_end[step]),
            _ => self.after_cut(self.run.graph.chains.steps.span[step], predicted),
        }
    }

    pub fn op_span(&self, op: usize, predicted: bool) -> Span {
        match self.prediction(predicted) {
            Some(Prediction::Replayed(_, times)) => Span::new(times.op_start[op], times.op_end[op]),
            _ => self.after_cut(self.run.trace.ops.span[op], predicted),
        }
    }

    /// Where a moment on a thread lands in the prediction: it keeps its place between the calls around it.
    pub fn predicted_time(&self, thread: ThreadId, time: Nanos) -> Nanos {
        let chains = &self.run.graph.chains;
        let (own, next) = (chains.of_thread(thread), chains.during(thread, Span::new(time, time)).start);
        if own.is_empty() || !matches!(self.prediction, Some(Prediction::Replayed(..))) {
            return self.after_cut(Span::new(time, time), true).start;
        }
        let step = next.min(own.end - 1);
        let (was, is) = (chains.steps.span[step], self.step_span(step, true));
        let (was, is) = match chains.previous(step) {
            _ if time > was.end => return is.end + time - was.end,
            _ if time >= was.start => (was, is),
            Some(previous) => (chains.gap(step), Span::new(self.step_span(previous, true).end, is.start)),
            None => return is.start + time - was.start,
        };
        is.start + scaled(is.len(), ratio(time - was.start, was.len()))
    }

    /// The track that shows a marked place.
    pub fn track_of(&self, place: Place, span: Span) -> Track {
        match place {
            Place::Thread(thread)
                if self.run.graph.chains.of_thread(thread).is_empty()
                    && !rows_of(&self.run.trace.ranges.thread, thread).is_empty() =>
            {
                Track::Ranges(thread)
            }
            Place::Thread(thread) => Track::Thread(thread),
            Place::Stream(stream)
                if self.ops_in(stream, span, false).any(|op| {
                    self.run.trace.ops.kind[op] == OpKind::Dla && self.run.trace.ops.span[op].start == span.start
                }) =>
            {
                Track::Dla(stream)
            }
            Place::Stream(stream) => Track::Stream(stream),
            Place::Board => Track::GpuLoad,
        }
    }

    fn ops_in(&self, stream: StreamId, window: Span, predicted: bool) -> std::ops::Range<usize> {
        let rows = rows_of(&self.run.trace.ops.stream, stream);
        match self.prediction(predicted) {
            // A fix may move a stream's work to others, and so out of order.
            Some(Prediction::Replayed(fix, _)) if fix.links.is_some() => rows,
            Some(_) => rows_touching(rows, window, |op| self.op_span(op, true)),
            None => rows_touching(rows, window, |op| {
                Span::new(self.run.trace.ops.span[op].start, self.run.graph.links.finish[op])
            }),
        }
    }

    fn ranges_in(&self, thread: ThreadId, window: Span) -> std::ops::Range<usize> {
        let ranges = &self.run.trace.ranges;
        rows_touching(rows_of(&ranges.thread, thread), window, |row| Span::new(ranges.span[row].start, self.reach[row]))
    }

    /// Every track with something in `window`, and how many events that is.
    pub fn tracks_in(&self, window: Span) -> Vec<(Track, usize)> {
        let (trace, chains) = (self.run.trace, &self.run.graph.chains);
        let mut tracks = Vec::new();
        for thread in chains.threads() {
            let (own, inside) = (chains.of_thread(thread), chains.during(thread, window));
            let pauses_here =
                self.run.graph.is_main[thread.index()] && inside.start > own.start && inside.start < own.end;
            tracks.push((Track::Thread(thread), inside.len().max(usize::from(pauses_here))));
            tracks.push((Track::Ranges(thread), self.ranges_in(thread, window).len()));
        }
        for stream in (0..trace.streams.len() as u32).map(StreamId) {
            let ops = self.ops_in(stream, window, false);
            let tasks = if self.run.totals.dla_tasks == 0 {
                0
            } else {
                ops.clone().filter(|op| trace.ops.kind[*op] == OpKind::Dla).count()
            };
            tracks.extend([(Track::Stream(stream), ops.len() - tasks), (Track::Dla(stream), tasks)]);
        }
        let samples = if trace.board.tied || trace.extent().is_none() { trace.board.samples.len().min(1) } else { 0 };
        tracks.extend([(Track::GpuLoad, samples), (Track::CpuLoad, samples)]);
        tracks.retain(|(_, events)| *events > 0);
        tracks
    }

    /// At most `most` lanes: the `wanted` tracks and the busiest have their own, and the rest are grouped by kind.
    pub fn lanes(&self, mut tracks: Vec<(Track, usize)>, wanted: &[Track], most: usize) -> Vec<Lane> {
        tracks.extend(
            wanted
                .iter()
                .filter(|track| !tracks.iter().any(|(other, _)| other == *track))
                .map(|track| (*track, 0))
                .collect::<BTreeSet<_>>(),
        );
        let kind = |track: &Track| std::mem::discriminant(track);
        // Each kind gets its busiest track before any gets its second.
        tracks.sort_by_key(|(track, events)| (!wanted.contains(track), std::cmp::Reverse(*events), *track));
        let mut seen = std::collections::HashMap::new();
        let mut ranked: Vec<(bool, usize, Track)> = tracks
            .iter()
            .map(|(track, _)| {
                (
                    !wanted.contains(track),
                    *seen.entry(kind(track)).and_modify(|rank| *rank += 1).or_insert(0usize),
                    *track,
                )
            })
            .collect();
        ranked.sort_by_key(|(is_extra, rank, _)| (*is_extra, *rank));
        let groups = |alone: usize| {
            ranked[alone..].iter().map(|(.., track)| kind(track)).collect::<std::collections::HashSet<_>>().len()
        };
        let alone = (0..=most.min(ranked.len()))
            .rev()
            .find(|alone| alone + groups(*alone) <= most)
            .unwrap_or(0)
            .max(ranked.iter().filter(|(is_extra, ..)| !is_extra).count());
        let mut rest: Vec<Track> = ranked[alone..].iter().map(|(.., track)| *track).collect();
        rest.sort();
        let lanes = ranked[..alone]
            .iter()
            .map(|(.., track)| vec![*track])
            .chain(rest.chunk_by(|a, b| kind(a) == kind(b)).map(<[Track]>::to_vec));
        let mut lanes: Vec<Lane> = lanes.map(|tracks| Lane { label: self.label(&tracks), tracks }).collect();
        lanes.sort_by_key(|lane| self.order(lane));
        lanes
    }

    fn order(&self, lane: &Lane) -> (u8, bool, u64, u64, bool) {
        let (trace, is_group) = (self.run.trace, lane.tracks.len() > 1);
        match lane.tracks[0] {
            Track::Ranges(thread) | Track::Thread(thread) => {
                let Thread { process, tid, .. } = trace.threads[thread.index()];
                (0, is_group, process.pid.into(), tid, lane.tracks[0] == Track::Thread(thread))
            }
            Track::Stream(stream) => (
                1,
                is_group,
                trace.streams[stream.index()].process.pid.into(),
                trace.streams[stream.index()].number.into(),
                false,
            ),
            Track::Dla(stream) => (2, is_group, 0, stream.0.into(), false),
            board => (3, false, 0, 0, board == Track::CpuLoad),
        }
    }

    pub fn label(&self, tracks: &[Track]) -> String {
        let trace = self.run.trace;
        match *tracks {
            [Track::Thread(thread)] => format!("thread {}", trace.thread_label(thread)),
            [Track::Ranges(thread)] if trace.threads[thread.index()].label.is_some() => trace.thread_label(thread),
            [Track::Ranges(thread)] => format!("ranges {}", trace.thread_label(thread)),
            [Track::Stream(id)] => {
                let stream = trace.streams[id.index()];
                let name = if trace.stream_mode(id) == Some(StreamMode::Null) {
                    "default stream".to_owned()
                } else {
                    format!("stream {}", stream.number)
                };
                match trace.streams.iter().any(|other| other.process != stream.process) {
                    _ if self.run.totals.gpus > 1 => format!("GPU {} {name}", stream.device),
                    true => format!("{}: {name}", stream.process.pid),
                    false => name,
                }
            }
            [Track::Dla(_), ..] => "DLA (inferred)".to_owned(),
            [Track::GpuLoad] => "GPU load".to_owned(),
            [Track::CpuLoad] => "busiest core".to_owned(),
            [Track::Thread(_), ..] => format!("+{} threads", tracks.len()),
            [Track::Ranges(_), ..] => format!("ranges of +{}", tracks.len()),
            _ => format!("+{} streams", tracks.len()),
        }
    }

    /// A lane's blocks in `window`, with those shorter than one of its `slices` merged.
    pub fn blocks(&self, lane: &Lane, window: Span, slices: Option<usize>, predicted: bool) -> Vec<Block> {
        let mut merger = Merger::new(window, slices, lane.tracks.len());
        for track in &lane.tracks {
            match *track {
                Track::Thread(thread) => self.thread_blocks(thread, window, predicted, &mut merger),
                Track::Ranges(thread) => self.range_blocks(thread, window, slices.is_some(), predicted, &mut merger),
                Track::Stream(stream) | Track::Dla(stream) => {
                    let ops = &self.run.trace.ops;
                    for op in self
                        .ops_in(stream, window, predicted)
                        .filter(|op| (ops.kind[*op] == OpKind::Dla) == (*track == Track::Dla(stream)))
                    {
                        let class = match ops.kind[op] {
                            OpKind::Kernel | OpKind::Graph => Class::Kernel,
                            OpKind::Dla => Class::Dla,
                            _ => Class::Copy,
                        };
                        let step = Some(self.run.graph.chains.launcher[op]).filter(|step| *step != NONE);
                        merger
                            .add(Block { step, ..Block::new(self.op_span(op, predicted), class, Some(ops.name[op])) });
                    }
                }
                Track::GpuLoad | Track::CpuLoad => {
                    for pair in self.run.trace.board.samples.windows(2).filter(|_| !predicted) {
                        let load = if *track == Track::GpuLoad { pair[1].gpu_load } else { pair[1].busiest_core() };
                        load.into_iter().for_each(|load| {
                            merger.add(Block {
                                fill: load as f32,
                                ..Block::new(Span::new(pair[0].time, pair[1].time), Class::Load, None)
                            })
                        });
                    }
                }
            }
        }
        merger.finish()
    }

    fn thread_blocks(&self, thread: ThreadId, window: Span, predicted: bool, merger: &mut Merger) {
        let (graph, chains) = (&self.run.graph, &self.run.graph.chains);
        let fix = match self.prediction(predicted) {
            Some(Prediction::Replayed(fix, _)) => Some(*fix),
            _ => None,
        };
        let is_cut = |step: usize, cut: StepCut| fix.is_some_and(|fix| fix.cuts(step, cut));
        let own = chains.of_thread(thread);
        let inside = rows_touching(own.clone(), window, |step| self.step_span(step, predicted));
        for step in inside.start..(inside.end + 1).min(own.end) {
            let (span, kind) = (self.step_span(step, predicted), chains.steps.kind[step]);
            if let Some(pause) = graph.pause(step) {
                let cut_of = |activity| {
                    [
                        (Activity::Computing, StepCut::Cpu),
                        (Activity::Lock, StepCut::Lock),
                        (Activity::Gil, StepCut::Gil),
                        (Activity::Input, StepCut::Input),
                    ]
                    .into_iter()
                    .find(|pair| pair.0 == activity)
                };
                let left = parts_of(pause).filter(|(activity, time)| {
                    *time > 0 && cut_of(*activity).is_none_or(|(_, cut)| !is_cut(step, cut))
                });
                let start =
                    chains.previous(step).map_or(if predicted { span.start } else { pause.span.start }, |previous| {
                        self.step_span(previous, predicted).end
                    });
                let block = match left.max_by_key(|(_, time)| *time).map(|(activity, _)| activity) {
                    Some(Activity::Computing) => Some((Class::Host, None)),
                    Some(Activity::Lock) => Some((Class::Stall, pause.block.and_then(|block| block.call))),
                    Some(Activity::Gil) => Some((Class::Stall, pause.call)),
                    Some(Activity::Input) => Some((Class::Input, pause.block.map_or(pause.call, |block| block.call))),
                    _ => None,
                };
                block
                    .filter(|_| start < span.start)
                    .into_iter()
                    .for_each(|(class, name)| merger.add(Block::new(Span::new(start, span.start), class, name)));
            }
            let class = match kind {
                _ if kind.is_heavy() => Class::Heavy,
                _ if !is_cut(step, StepCut::Excess)
                    && self.run.phases.is_steady(step)
                    && self.run.blocked_time(step) > graph.pace.short_gap =>
                {
                    Class::Stall
                }
                _ if kind.is_sync() || !graph.links.waits.get(step).is_empty() && !is_cut(step, StepCut::Waits) => {
                    Class::Sync
                }
                _ => Class::Launch,
            };
            if span.len() > 0 || !predicted {
                merger.add(Block { step: Some(step as u32), ..Block::new(span, class, Some(chains.steps.name[step])) });
            }
        }
    }

    fn range_blocks(&self, thread: ThreadId, window: Span, is_merged: bool, predicted: bool, merger: &mut Merger) {
        /// Deeper ranges are a pixel high at most.
        const DEEPEST: usize = 4;
        let ranges = &self.run.trace.ranges;
        let mut open: Vec<Nanos> = Vec::new();
        for row in if predicted { rows_of(&ranges.thread, thread) } else { self.ranges_in(thread, window) } {
            let span = ranges.span[row];
            while open.pop_if(|end| *end <= span.start).is_some() {}
            open.push(span.end);
            if open.len() <= DEEPEST || !is_merged {
                let span = if predicted {
                    Span::new(self.predicted_time(thread, span.start), self.predicted_time(thread, span.end))
                } else {
                    span
                };
                // A nested range is drawn lower than the one around it.
                merger.add(Block {
                    fill: 1.0 / open.len().min(DEEPEST) as f32,
                    ..Block::new(span, Class::Range, Some(ranges.name[row]))
                });
            }
        }
    }
}

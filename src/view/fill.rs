//! Fills a lane with blocks.

use super::blocks::{Block, Class, Merger};
use super::lanes::{Lane, Track};
use super::scene::{Scene, rows_touching};
use crate::analysis::StepCut;
use crate::analysis::account::{Activity, parts_of};
use crate::trace::*;

impl Scene<'_> {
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
        let fix = self.fix(predicted);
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

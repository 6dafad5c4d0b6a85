//! Composes the one picture that tells the story: an overview, a close-up of the top cause, and the same stretch cured.

use super::blocks::Block;
use super::charts::{self, Bars, Plot};
use super::lanes::{Lane, Track};
use super::scene::Scene;
use crate::causes::{Example, Mark, Phase, Place};
use crate::diagnosis::Report;
use crate::diagnosis::compare::Comparison;
use crate::diagnosis::report::Verdict;
use crate::trace::{Duration, Ids, Instant, Span, ThreadId, micros, words};

/// More would not be legible at forum size.
const MOST_LANES: usize = 6;
const SLICES: usize = 560;
/// The close-up is this many times as long as the stall that it shows.
const CONTEXT: f64 = 4.0;

pub struct Picture {
    pub title: String,
    pub subtitle: String,
    pub panels: Vec<Panel>,
}

pub enum Panel {
    Overview(Overview),
    Lanes(Lanes),
    Plot(Plot),
    Bars(Bars),
    Text(Vec<String>),
}

/// How busy the GPU is over a whole run.
pub struct Overview {
    pub heading: String,
    /// The axis, which two runs may share.
    pub axis: Span,
    pub run: Span,
    pub busy: Vec<f64>,
    pub start_up: Span,
    pub close_up: Option<Span>,
}

pub struct Lanes {
    pub heading: String,
    pub window: Span,
    pub lanes: Vec<(String, Vec<(Block, String)>)>,
    pub stall: Option<Pointer>,
    pub blocker: Option<Pointer>,
    /// When the recorded stretch's work is over in a prediction, and words for that.
    pub done: Option<(Instant, String)>,
}

pub struct Pointer {
    pub lane: usize,
    pub span: Span,
    pub label: String,
}

fn overview(heading: &str, report: &Report, close_up: Option<Span>) -> Option<Overview> {
    if report.run.busy_over_time.is_empty() {
        return None;
    }
    let start = Instant::ZERO + Duration::from_seconds(report.run.start_s);
    let [run, start_up] =
        [report.run.length_s, report.run.startup_s].map(|length| Span::lasting(start, Duration::from_seconds(length)));
    Some(Overview {
        heading: heading.into(),
        axis: run,
        run,
        busy: report.run.busy_over_time.clone(),
        start_up,
        close_up,
    })
}

impl Scene<'_> {
    fn example(&self) -> Option<&Example> {
        self.diagnosis.examples[self.diagnosis.lead?].as_ref()
    }

    /// The stretch around an example, or a few iterations from the middle of the run.
    pub fn close_up(&self, example: Option<&Example>) -> Span {
        let run = self.run;
        let middle = || {
            run.iterations.as_ref().map(|found| found.list[found.list.len() / 2].span).filter(|span| !span.is_empty())
        };
        let Some(core) = example.map(|example| example.stall.span).or_else(middle) else {
            return if run.phases.window.is_empty() { run.run } else { run.phases.window };
        };
        // A blocker far longer than the stall is shown only in part.
        let near = Span::new(core.start - 2 * core.len(), core.end + core.len());
        let core = example
            .and_then(|example| example.blocker.as_ref())
            .filter(|blocker| blocker.span.touches(near))
            .map_or(core, |blocker| core.hull(blocker.span.clip(near)));
        let margin = core.len().max(micros(10)).scaled((CONTEXT - 1.0) / 2.0);
        core.widened(margin).clip(run.run.hull(core))
    }

    fn lanes_for(&self, window: Span, example: Option<&Example>) -> Vec<Lane> {
        let (trace, chains) = (self.run.trace, &self.run.graph.chains);
        let marks = example.into_iter().flat_map(Example::marks);
        let mut wanted = Vec::new();
        for mark in marks {
            wanted.push(self.track_of(mark.place, mark.span));
            // A thread comes with its stream, and a stream with its thread.
            match mark.place {
                Place::Thread(thread) => {
                    let from = chains.during(thread, mark.span).start();
                    let op = Ids::between(from, chains.of_thread(thread).end())
                        .take(1000)
                        .find_map(|step| chains.first_op(step));
                    wanted.extend(op.map(|op| Track::Stream(trace.ops.stream[op])));
                }
                Place::Stream(stream) => wanted.push(Track::Stream(stream)),
                Place::Board => {}
            }
        }
        let mut tracks = self.tracks_in(window);
        let calls_cuda = |thread: &ThreadId| !chains.of_thread(*thread).is_empty();
        let is_aside = |thread: &ThreadId| calls_cuda(thread) && !wanted.contains(&Track::Thread(*thread));
        if tracks.len() > MOST_LANES {
            tracks.retain(|(track, _)| {
                !matches!(track, Track::Ranges(thread) if is_aside(thread)) && *track != Track::CpuLoad
            });
        }
        if tracks.len() > MOST_LANES {
            tracks.retain(|(track, _)| !matches!(track, Track::Ranges(thread) if calls_cuda(thread)));
        }
        self.lanes(tracks, &wanted, MOST_LANES)
    }

    fn panel(&self, heading: String, lanes: &[Lane], window: Span, predicted: bool) -> Lanes {
        let named = |block: Block| {
            (
                block,
                block
                    .name
                    .filter(|_| 20 * block.span.len() > window.len())
                    .map_or(String::new(), |name| self.run.trace.short(name)),
            )
        };
        let fill = |lane: &Lane| {
            (lane.label.clone(), self.blocks(lane, window, Some(SLICES), predicted).into_iter().map(named).collect())
        };
        Lanes { heading, window, lanes: lanes.iter().map(fill).collect(), stall: None, blocker: None, done: None }
    }

    fn recorded(&self, heading: &str, lanes: &[Lane], window: Span, example: Option<&Example>) -> Lanes {
        let pointer = |mark: &Mark| {
            let lane = self.lane_of(mark, lanes)?;
            mark.span.touches(window).then(|| Pointer { lane, span: mark.span, label: mark.label.clone() })
        };
        let panel = self.panel(
            format!("{heading}: {} from {}", words::time(window.len()), words::moment(window.start)),
            lanes,
            window,
            false,
        );
        Lanes {
            stall: example.and_then(|example| pointer(&example.stall)),
            blocker: example.and_then(|example| pointer(example.blocker.as_ref()?)),
            ..panel
        }
    }

    /// Where a recorded stretch lands in the prediction, by the work of the thread that stalled.
    pub fn predicted_stretch(&self, window: Span, example: &Example) -> Option<Span> {
        let (trace, chains) = (self.run.trace, &self.run.graph.chains);
        let thread = match example.stall.place {
            Place::Thread(thread) => thread,
            Place::Stream(stream) => trace
                .ops_on(stream)
                .find(|op| trace.ops.span[*op].end >= example.stall.span.start)
                .and_then(|op| chains.thread_of(op))?,
            Place::Board => return None,
        };
        // Host calls can run far ahead of the GPU, so the stretch is followed by its GPU work where it has any.
        let ops = chains.of_thread(thread).filter_map(|step| chains.first_op(step));
        let mut inside = ops
            .skip_while(|op| trace.ops.span[*op].start < window.start)
            .take_while(|op| trace.ops.span[*op].start < window.end)
            .filter(|op| trace.ops.span[*op].end <= window.end);
        match (inside.next(), inside.last()) {
            (Some(first), Some(last))
                if self.diagnosis.report.findings[self.diagnosis.lead?].phase == Phase::Steady =>
            {
                let lead = (trace.ops.span[first].start - window.start).min(window.len() / 50);
                // Start-up does not move.
                let has_start_up = window.start < self.run.phases.window.start;
                let start = if has_start_up { window.start } else { self.op_span(first, true).start - lead };
                Some(Span::new(start, self.op_span(last, true).end))
            }
            _ => Some(self.predicted_span(thread, window)),
        }
    }

    /// A cause with no price may matter more than the one that leads, so it gets the place of the prediction.
    fn unpriced_close_up(&self) -> Option<Lanes> {
        let others = self
            .diagnosis
            .report
            .findings
            .iter()
            .zip(&self.diagnosis.examples)
            .enumerate()
            .filter(|(index, _)| Some(*index) != self.diagnosis.lead);
        let mut unpriced = others.filter_map(|(_, (finding, example))| {
            Some((finding, example.as_ref().filter(|_| finding.saving_s.is_none())?))
        });
        let (finding, example) = unpriced.find(|(_, example)| example.stall.place != Place::Board)?;
        let window = example.stall.span.widened(example.stall.span.len() / 10);
        Some(self.recorded(
            &format!("Also: {}", finding.title),
            &self.lanes_for(window, Some(example)),
            window,
            Some(example),
        ))
    }

    pub fn picture(&self) -> Picture {
        let (trace, report) = (self.run.trace, &self.diagnosis.report);
        let lead = self.diagnosis.lead.map(|lead| &report.findings[lead]);
        let cause = lead.map(|finding| format!("{} · {}", finding.code, report.worth(finding)));
        let subtitle: Vec<String> = cause.into_iter().chain(report.platform.gpu_model.clone()).collect();
        let example = self.example().filter(|example| example.stall.place != Place::Board);
        let is_of_board =
            self.example().is_some() && example.is_none() || !trace.has_events() && !trace.board.samples.is_empty();
        let mut panels = Vec::new();
        if is_of_board {
            let mut plots = charts::board(trace);
            let marked = self.example().map(|example| {
                (example.stall.span.start.seconds(), example.stall.span.end.seconds(), example.stall.label.clone())
            });
            if let Some(first) = plots.first_mut() {
                first.marked = marked;
            }
            panels.extend(plots.into_iter().take(4).map(Panel::Plot));
        } else if trace.has_events() {
            let window = self.close_up(example);
            let lanes = self.lanes_for(window, example);
            panels.extend(
                overview("Whole run: GPU busy", report, Some(window))
                    .map(Panel::Overview)
                    .or_else(|| charts::iterations(report).map(Panel::Plot)),
            );
            panels.extend(
                (!lanes.is_empty())
                    .then(|| Panel::Lanes(self.recorded("Close-up, as recorded", &lanes, window, example))),
            );
            if let Some(panel) = self.unpriced_close_up() {
                panels.push(Panel::Lanes(panel));
            } else if let Some(stretch) =
                example.filter(|_| self.has_prediction()).and_then(|example| self.predicted_stretch(window, example))
            {
                let cured = self.panel(
                    "The same stretch after the fix (predicted)".into(),
                    &lanes,
                    Span::new(stretch.start, stretch.start + window.len()),
                    true,
                );
                let done = (10 * stretch.len() < 9 * window.len())
                    .then(|| (stretch.end, "the work above is done by here".to_owned()));
                panels.push(Panel::Lanes(Lanes { done, ..cured }));
            }
        }
        if panels.len() < 3 && !is_of_board {
            let kernels = charts::bars("GPU time", &report.kernels);
            let calls = charts::bars("Time in CUDA calls, waiting included", &report.calls)
                .filter(|_| kernels.is_none() || panels.is_empty());
            panels.extend([calls, kernels].into_iter().flatten().map(Panel::Bars));
        }
        if let Some(command) =
            report.record_next.as_ref().filter(|_| report.verdict == Verdict::Inconclusive && panels.len() < 3)
        {
            panels.push(Panel::Text(vec!["To find out, record this:".into(), command.clone()]));
        }
        Picture { title: report.headline.clone(), subtitle: subtitle.join(" · "), panels }
    }
}

/// Both runs on one scale. A saved report has no scene, and shows only its overview.
pub fn comparison(comparison: &Comparison, scenes: [Option<&Scene>; 2]) -> Picture {
    let reports = [("Before", &comparison.before), ("After", &comparison.after)];
    let longest = Duration::from_seconds(comparison.before.run.length_s.max(comparison.after.run.length_s));
    let mut panels = Vec::new();
    for (name, report) in reports {
        let whole = overview(&format!("{name}, whole run: GPU busy"), report, None);
        let on_scale = whole.map(|whole| Overview { axis: Span::lasting(whole.run.start, longest), ..whole });
        panels.extend(on_scale.map(Panel::Overview));
    }
    if let [Some(before), Some(after)] = scenes.map(|scene| scene.filter(|scene| scene.run.trace.has_events())) {
        let windows = [before, after].map(|scene| scene.close_up(scene.example()));
        let length =
            if before.example().is_some() || after.example().is_none() { windows[0].len() } else { windows[1].len() };
        for ((name, _), (scene, window)) in reports.into_iter().zip([before, after].into_iter().zip(windows)) {
            let start = if length > scene.run.run.len() / 2 { scene.run.run.start } else { window.start };
            let (window, example) = (
                Span::new(start, start + length),
                scene.example().filter(|example| example.stall.place != Place::Board),
            );
            let mut lanes = scene.lanes_for(window, example);
            if lanes.len() > 4 {
                let wanted: Vec<Track> = example
                    .map(|example| scene.track_of(example.stall.place, example.stall.span))
                    .into_iter()
                    .collect();
                lanes = scene.lanes(
                    lanes.into_iter().flat_map(|lane| lane.tracks).map(|track| (track, 1)).collect(),
                    &wanted,
                    4,
                );
            }
            panels.push(Panel::Lanes(scene.recorded(&format!("{name}, close-up"), &lanes, window, example)));
        }
    }
    if panels.len() < 4 && !comparison.parts.is_empty() {
        let rows = comparison.parts.iter().take(6).map(|part| (part.what.clone(), part.change_s)).collect();
        panels.push(Panel::Bars(Bars { heading: "What changed".into(), rows }));
    }
    Picture { title: comparison.headline.clone(), subtitle: comparison.gist.clone(), panels }
}

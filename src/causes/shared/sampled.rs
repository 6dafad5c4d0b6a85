//! The causes that samples of Python can show with no profiler: the GPU idles while its thread computes or waits.

use super::{capital, gil_holders};
use crate::base::{CountAndTime, Duration, Span, SpanSet, fraction, ratio, words};
use crate::catalog::{Software, WaitKind, is_gpu_framework};
use crate::causes::{Confidence, Evidence, Gauge, Mark, Price, Tip, Wording, caveat};
use crate::inputs::Analysis;
use crate::inputs::samples::Samples;
use crate::locate::{BlamedSpan, BlamedSpans};

/// From this load on, the thread may well be waiting for the GPU, inside a call that looks like computing.
const BUSY_GPU: f64 = 0.6;
/// What the thread does for less than this share of the time is no finding.
const MIN_SHARE: f64 = 0.2;

#[derive(Clone, Copy, PartialEq)]
pub enum Doing {
    Computing,
    Waiting,
    WaitingForGil,
}

struct FromSamples {
    doing: Doing,
    stretches: SpanSet,
    load: f64,
    /// Most of it is inside the framework that drives the GPU.
    is_in_framework: bool,
}

pub fn from_samples(run: &Analysis, doing: Doing) -> Option<Box<dyn Evidence>> {
    Some(Box::new(FromSamples::of(run, doing)?))
}

impl FromSamples {
    fn of(run: &Analysis, doing: Doing) -> Option<Self> {
        let trace = run.trace;
        let Samples { window, feeder, load, is_brief, .. } = run.sampled.as_ref()?;
        let load = load.filter(|load| *load < BUSY_GPU)?;
        let waits = trace.waits_of(*feeder).map(|wait| trace.waits.get(wait));
        let is_meant =
            |kind: WaitKind| doing == Doing::Computing || (kind == WaitKind::Gil) == (doing == Doing::WaitingForGil);
        let mut stretches: SpanSet =
            waits.filter(|wait| is_meant(wait.kind)).map(|wait| wait.span.clip(*window)).collect();
        if doing == Doing::Computing {
            stretches = stretches.holes(*window).collect();
        }
        let samples = &trace.python_samples;
        let inside = || stretches.spans().iter().flat_map(|span| samples.within(*feeder, *span));
        // The GPU's own share of the time may be spent waiting for it.
        if ratio(stretches.total(), window.len()) < MIN_SHARE.max(load) || *is_brief {
            return None;
        }
        let library = |sample| trace.stacks.innermost(samples.stack[sample]).library;
        let in_framework =
            inside().filter_map(library).filter(|library| is_gpu_framework(trace.recorded(*library))).count();
        let is_in_framework = doing == Doing::Computing && fraction(in_framework, inside().count()) > 0.5;
        Some(Self { doing, stretches, load, is_in_framework })
    }
}

impl Evidence for FromSamples {
    fn price(&self, _: &Analysis) -> Price {
        Price::Takes(self.stretches.total())
    }

    fn confidence(&self, run: &Analysis) -> Confidence {
        let is_sure = run.sampled.as_ref().is_some_and(|sampled| sampled.is_sure);
        if is_sure && !self.is_in_framework { Confidence::Medium } else { Confidence::Low }
    }

    fn blamed(&self, run: &Analysis) -> BlamedSpans {
        let blame = |span: &Span| Some(BlamedSpan::stretch(run.sampled.as_ref()?.feeder, *span));
        self.stretches.spans().iter().filter_map(blame).collect()
    }

    fn holders(&self, run: &Analysis) -> BlamedSpans {
        if self.doing == Doing::WaitingForGil {
            gil_holders(run.trace, &self.blamed(run))
        } else {
            BlamedSpans::default()
        }
    }

    fn wording(&self, run: &Analysis) -> Wording {
        let mut wording = Wording::default();
        let Some(sampled) = &run.sampled else { return wording };
        let who: String = run.trace.thread_in_words(sampled.feeder);
        let time: Duration = self.stretches.total();
        let what = match self.doing {
            Doing::Computing => "runs",
            Doing::Waiting => "is asleep or blocked",
            Doing::WaitingForGil => "waits while another thread holds the interpreter lock",
        };
        wording.say(format!(
            "The GPU's load is {}, and {who} {what} for {} of the time.",
            words::percent(self.load),
            words::percent(ratio(time, sampled.window.len()))
        ));
        if self.is_in_framework {
            wording.title = Some("The GPU idles while Python is inside its framework".into());
            wording.say(
                "Most of that is inside the framework. It may be launching short kernels, copying, waiting for its own \
                 threads or computing on the CPU, which samples cannot tell apart.",
            );
        }
        if self.doing == Doing::Computing && !self.is_in_framework {
            wording.title = Some("The GPU idles while your Python code runs".into());
            wording.say(
                "Samples do not show CUDA calls: a line that makes many, as .item() in a loop does, looks the same.",
            );
        }
        if !sampled.is_sure {
            wording.say(format!(
                "{} is taken to feed the GPU, but other threads work too, and the samples do not show which does.",
                capital(&who)
            ));
        }
        let count =
            self.stretches.spans().iter().map(|span| run.trace.python_samples.within(sampled.feeder, *span).len());
        wording.fact(format!("samples in which it {what}"), who, CountAndTime { count: count.sum(), time });
        wording.show(Mark::on_board(Gauge::GpuLoad, sampled.window, "the stretch that was judged"), None);
        wording
    }

    fn tips(&self, _: &Analysis) -> Vec<Tip> {
        if self.is_in_framework {
            return vec![
                Tip::new(
                    "Check that the model and its inputs are on the GPU, and try a larger inference batch. A trace \
                     would name the cause.",
                ),
                Tip::of(Software::PyTorch, "torch.profiler records one, and needs no other tool."),
            ];
        }
        let text = match self.doing {
            Doing::Computing => {
                "Make that line cheaper, or move its work to other processes or to the GPU. If it reads values back one \
                 by one, fetch them together."
            }
            Doing::Waiting => {
                "Read ahead in other threads or processes, or speed up what it waits for. If the source sets the pace, \
                 as a camera does, the GPU has this much time to spare."
            }
            Doing::WaitingForGil => "Move the other thread's CPU work to a process (multiprocessing).",
        };
        vec![Tip::new(text).with(caveat::PROCESSES)]
    }
}

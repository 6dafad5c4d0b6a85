//! A cause's evidence as the user reads and sees it.

use crate::base::{CountAndTime, Span, words};
use crate::phases::PhaseView;
use crate::timeline::{HostCallId, RankId};
use crate::trace::{Op, StreamId, ThreadId};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

#[derive(Clone, Default)]
pub struct Wording {
    /// A title to use in place of the manual page's.
    pub title: Option<Cow<'static, str>>,
    pub evidence: Vec<String>,
    pub facts: Vec<Fact>,
    pub example: Option<Example>,
}

impl Wording {
    pub fn written_by(write: impl FnOnce(&mut Self)) -> Self {
        let mut wording = Self::default();
        write(&mut wording);
        wording
    }

    /// Adds a sentence of evidence.
    pub fn say(&mut self, sentence: impl Into<String>) {
        self.evidence.push(sentence.into());
    }

    /// Adds a row to the table. `who` names the threads or streams, if any.
    pub fn fact(&mut self, what: impl Into<String>, who: impl Into<String>, sum: CountAndTime) {
        self.facts.push(Fact { what: what.into(), who: who.into(), count: sum.count, time_s: sum.time.seconds() });
    }

    /// Gives the timeline one typical instance to show.
    pub fn show(&mut self, stall: Mark, blocker: Option<Mark>) {
        self.example = Some(Example { stall, blocker, context: None, ranks: Vec::new() });
    }
}

/// One row of a finding's evidence table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fact {
    pub what: String,
    /// The threads or streams that the row is about.
    pub who: String,
    pub count: usize,
    pub time_s: f64,
}

/// One typical instance of a cause.
#[derive(Clone, Debug)]
pub struct Example {
    pub stall: Mark,
    pub blocker: Option<Mark>,
    /// The stretch to show, where a few times the stall's length would be too little.
    pub context: Option<Span>,
    /// For a cause between ranks, the ranks to show side by side. A late rank comes first. The finding's
    /// source lines are then those of the blocker.
    pub ranks: Vec<RankId>,
}

impl Example {
    /// The stall, then its blocker.
    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        [&self.stall].into_iter().chain(&self.blocker)
    }
}

/// A lane is one row of the drawn timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MarkLane {
    Thread(ThreadId),
    Stream(StreamId),
    /// A stream's uploads and downloads, which then get a lane apart from its kernels.
    Copies(StreamId),
    Board(Gauge),
}

/// A reading of the board that has a lane of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Gauge {
    GpuLoad,
    CpuLoad,
    GpuClock,
    Heat,
}

/// A stretch on one lane of the timeline, and a few words for it.
#[derive(Clone, Debug)]
pub struct Mark {
    pub place: MarkLane,
    pub span: Span,
    pub label: String,
}

impl Mark {
    pub fn on_thread(thread: ThreadId, span: Span, label: &str) -> Self {
        Self::with_length(MarkLane::Thread(thread), span, label)
    }

    pub fn on_stream(stream: StreamId, span: Span, label: &str) -> Self {
        Self::with_length(MarkLane::Stream(stream), span, label)
    }

    pub fn on_board(gauge: Gauge, span: Span, label: &str) -> Self {
        Self { place: MarkLane::Board(gauge), span, label: label.to_owned() }
    }

    pub fn is_on_board(&self) -> bool {
        matches!(self.place, MarkLane::Board(_))
    }

    pub fn of_op(op: Op, label: &str) -> Self {
        Self::on_stream(op.stream, op.span, label)
    }

    pub fn of_transfer(op: Op, label: &str) -> Self {
        Self::with_length(MarkLane::Copies(op.stream), op.span, label)
    }

    /// Marks a host call, labelled with its name and then `remark`.
    pub fn of_call(phase: &PhaseView, call: HostCallId, remark: &str) -> Self {
        let label = format!("{} {remark}", phase.graph.call_name(call));
        Self::on_thread(phase.graph.host.caller(call), phase.graph.span(call), label.trim_end())
    }

    fn with_length(place: MarkLane, span: Span, label: &str) -> Self {
        Self { place, span, label: format!("{label}, {}", words::time(span.len())) }
    }
}

//! The timeline in the Trace Event JSON format, which Perfetto opens.

use crate::base::{Column, Duration, Id, Ids, Instant, Span};
use crate::catalog::Owner;
use crate::diagnosis::Diagnosis;
use crate::locate::place::{Place, frame_in_words};
use crate::phases::PhaseView;
use crate::timeline::HostCallId;
use crate::trace::{Frame, Name, OpKind, Process, StackId, ThreadId, Trace};
use anyhow::Result;
use rustc_hash::FxHashMap;
use serde_json::json;
use std::io::Write;

/// The title of the first group of tracks, by which an export is also recognised.
const FINDINGS_TITLE: &str = "trace-lens findings";
// The ids of the groups of tracks, which the format calls processes.
const FINDINGS: u32 = 1;
const HOST: u32 = 2;
const DEVICE: u32 = 3;
const BOARD: u32 = 4;

struct Writer<'a, W> {
    out: W,
    trace: &'a Trace,
    /// Each name as a JSON string.
    names: &'a Column<Name, String>,
    frames: FxHashMap<Frame, String>,
    /// The shift that is added to every time, since the format has no negative ones.
    offset: Duration,
    /// The rows of the track being written: each one's id, and the ends of its open slices.
    rows: Vec<(u32, Vec<Instant>)>,
    last_id: u32,
    title: String,
}

/// A time in microseconds, exact to the nanosecond.
fn decimal(time: Duration) -> String {
    format!("{}.{:03}", time.nanos() / 1000, time.nanos() % 1000)
}

/// The fields that tie a launch to its work. `end` is `flow_out` or `flow_in`.
fn flow(call: HostCallId, end: &str) -> String {
    format!(",\"bind_id\":\"{:#x}\",\"{end}\":true", call.index() + 1)
}

impl<W: Write> Writer<'_, W> {
    fn event(&mut self, event: &serde_json::Value) -> Result<()> {
        Ok(write!(self.out, ",\n{event}")?)
    }

    fn begin_track(&mut self, title: String) {
        self.title = title;
        self.rows = Vec::new();
    }

    /// The id of the row for a slice. Slices on one row must nest, so one that crosses another's end gets a later row.
    fn row_for(&mut self, group: u32, span: Span) -> Result<u32> {
        for (id, open) in &mut self.rows {
            while open.pop_if(|end| *end <= span.start).is_some() {}
            if open.last().is_none_or(|end| span.end <= *end) {
                open.push(span.end);
                return Ok(*id);
            }
        }
        self.last_id += 1;
        self.rows.push((self.last_id, vec![span.end]));
        self.event(&json!({ "ph": "M", "name": "thread_name", "pid": group, "tid": self.last_id, "args": { "name": self.title } }))?;
        Ok(self.last_id)
    }

    /// `more` is further JSON fields, each after a comma.
    fn slice(&mut self, group: u32, category: &str, name: Name, span: Span, more: &str) -> Result<()> {
        self.named_slice(group, category, &self.names[name], span, more)
    }

    /// `name` is a JSON string.
    fn named_slice(&mut self, group: u32, category: &str, name: &str, span: Span, more: &str) -> Result<()> {
        let row = self.row_for(group, span)?;
        let start = decimal(span.start.since_zero() + self.offset);
        let length = decimal(span.len());
        Ok(write!(
            self.out,
            ",\n{{\"ph\":\"X\",\"cat\":\"{category}\",\"name\":{name},\"pid\":{group},\"tid\":{row},\"ts\":{start},\"dur\":{length}{more}}}"
        )?)
    }

    /// Writes every span of every phase. A child lies under its loop.
    fn phases(&mut self, phase: &PhaseView, diagnosis: &Diagnosis) -> Result<()> {
        let mut slices = Vec::new();
        for (listed, row) in phase.tree.listed(phase.timeline).zip(&diagnosis.report.phases) {
            slices.extend(listed.spans().map(|span| (span, row)));
        }
        slices.sort_by_key(|(span, _)| (span.start, -span.len()));
        self.begin_track("phases".to_owned());
        for (span, row) in slices {
            let args = json!({ "kind": row.kind, "where": row.places.first().map(Place::in_words) });
            self.named_slice(FINDINGS, "phase", &json!(row.label).to_string(), span, &format!(",\"args\":{args}"))?;
        }
        Ok(())
    }

    fn findings(&mut self, phase: &PhaseView, diagnosis: &Diagnosis) -> Result<()> {
        for (finding, example) in diagnosis.report.all_findings().zip(&diagnosis.examples) {
            self.begin_track(finding.code.to_string());
            let span = example.as_ref().map_or(phase.tree.extent, |example| example.stall.span);
            let row = self.row_for(FINDINGS, span)?;
            let name = format!("{}: {}", finding.code, finding.title);
            let name = finding.places.first().map_or(name.clone(), |place| format!("{name} · {}", place.short()));
            let args = json!({
                "worth": diagnosis.report.worth(finding),
                "saving_s": finding.saving_s,
                "saving_low_s": finding.range.saving_low_s,
                "saving_high_s": finding.range.saving_high_s,
                "where": diagnosis.report.whereabouts(finding),
                "evidence": finding.evidence.join(" "),
                "fix": finding.advice.join(" "),
            });
            let start = (span.start + self.offset).nanos() as f64 / 1e3;
            let length = span.len().nanos() as f64 / 1e3;
            self.event(&json!({ "ph": "X", "cat": "finding", "name": name, "pid": FINDINGS, "tid": row, "ts": start, "dur": length, "args": args }))?;
        }
        Ok(())
    }

    /// The field that names the place that made a call, if its stack was recorded.
    fn caller(&self, stack: Option<StackId>) -> String {
        let frames = || stack.into_iter().flat_map(|stack| self.trace.stacks.frames(stack));
        let innermost_of = |owner: Owner| frames().find(|frame| frame.function.is_some() && frame.owner == owner);
        match innermost_of(Owner::Program).or_else(|| innermost_of(Owner::Library)) {
            Some(frame) => format!(",\"args\":{}", json!({ "from": frame_in_words(self.trace, frame) })),
            None => String::new(),
        }
    }

    fn frame(&mut self, category: &str, stack: StackId, span: Span) -> Result<()> {
        let frame = self.trace.stacks.innermost(stack);
        let name = self.frames.entry(frame).or_insert_with(|| json!(frame_in_words(self.trace, frame)).to_string());
        let name = name.clone();
        self.named_slice(HOST, category, &name, span, "")
    }

    /// Writes a thread's sampled frames. Each lasts from the first sample that has it to the first that does not.
    fn python_samples(&mut self, thread: ThreadId) -> Result<()> {
        let samples = &self.trace.python_samples;
        let mut slices: Vec<(Span, StackId)> = Vec::new();
        let mut open: Vec<usize> = Vec::new();
        for sample in samples.of(thread).map(|sample| samples.get(sample)) {
            for slice in &open {
                slices[*slice].0.end = sample.span.start;
            }
            let mut now: Vec<StackId> = self.trace.stacks.outwards(sample.stack).collect();
            now.reverse();
            open.truncate(open.iter().zip(&now).take_while(|(slice, stack)| slices[**slice].1 == **stack).count());
            for stack in &now[open.len()..] {
                open.push(slices.len());
                slices.push((sample.span, *stack));
            }
        }
        slices.into_iter().try_for_each(|(span, stack)| self.frame("sampled", stack, span))
    }

    fn threads(&mut self, phase: &PhaseView) -> Result<()> {
        let trace = self.trace;
        let host = &phase.graph.host;
        for thread in trace.threads.ids() {
            // A thread that neither calls CUDA nor has ranges may belong to any process on the machine.
            let scopes = Ids::holding(&trace.scopes.thread, thread);
            let has_stacks = !scopes.is_empty() || !trace.python_samples.of(thread).is_empty();
            if host.chain_of(thread).is_empty() && trace.ranges_of(thread).is_empty() && !has_stacks {
                continue;
            }
            let rank = self.rank(trace.process_of(thread));
            let title = format!("{rank}thread {}", trace.thread_label_in_process(thread));
            self.begin_track(format!("{title} ranges"));
            for range in trace.ranges_of(thread).map(|range| trace.ranges.get(range)) {
                self.slice(HOST, "range", range.name, range.span, "")?;
            }
            self.begin_track(format!("{title} Python samples"));
            self.python_samples(thread)?;
            self.begin_track(format!("{title} functions and operators"));
            for scope in scopes.map(|scope| trace.scopes.get(scope)) {
                self.frame("scope", scope.stack, scope.span)?;
            }
            self.begin_track(format!("{title} CUDA"));
            for id in host.chain_of(thread).filter(|call| host.caller(*call) == thread) {
                let call = host.calls.get(id);
                let flow = if host.first_op(id).is_some() { flow(id, "flow_out") } else { String::new() };
                self.slice(HOST, "call", call.name, call.span, &(flow + &self.caller(call.stack)))?;
            }
            self.begin_track(format!("{title} waits"));
            for wait in trace.waits_of(thread).map(|wait| trace.waits.get(wait)) {
                self.slice(HOST, "wait", wait.name, wait.span, &self.caller(wait.stack))?;
            }
        }
        Ok(())
    }

    /// What begins the title of a process's tracks.
    fn rank(&self, process: Process) -> String {
        self.trace.job.ranks.get(&process).map_or(String::new(), |rank| format!("rank {rank}: "))
    }

    fn streams(&mut self, phase: &PhaseView) -> Result<()> {
        let trace = self.trace;
        for (id, stream) in trace.streams.iter_enumerated() {
            let gpu = trace.platform.gpus[stream.gpu].number;
            let on_gpu = format!("{}GPU {gpu} stream {}", self.rank(stream.process), stream.number);
            for (is_dla, title) in [(false, on_gpu), (true, "DLA (inferred)".to_owned())] {
                self.begin_track(title);
                for op in trace.ops_on(id).filter(|op| (trace.ops.kind[*op] == OpKind::Dla) == is_dla) {
                    let flow = phase.graph.host.launcher[op].map_or(String::new(), |call| flow(call, "flow_in"));
                    let category = if trace.ops.kind[op] == OpKind::Kernel { "kernel" } else { "device" };
                    self.slice(DEVICE, category, trace.ops.name[op], trace.ops.span[op], &flow)?;
                }
            }
        }
        Ok(())
    }

    fn board(&mut self) -> Result<()> {
        if !self.trace.shows_board() {
            return Ok(());
        }
        for sample in &self.trace.board.samples {
            let readings = [
                ("GPU load", sample.gpu_load),
                ("GPU MHz", sample.gpu_mhz),
                ("busiest core", sample.busiest_core()),
                ("celsius", sample.celsius),
                ("watts", sample.watts),
            ];
            for (name, value) in readings.into_iter().filter(|(_, value)| value.is_some()) {
                self.event(&json!({ "ph": "C", "name": name, "pid": BOARD, "ts": (sample.time + self.offset).nanos() as f64 / 1e3, "args": { "value": value } }))?;
            }
        }
        Ok(())
    }
}

pub fn write(phase: &PhaseView, diagnosis: &Diagnosis, out: impl Write) -> Result<()> {
    let trace = phase.trace;
    let names = trace.names.iter().map(|(name, _)| json!(trace.names.short(name)).to_string()).collect();
    let spans = trace.waits.span.iter().chain(&trace.scopes.span).chain(&trace.python_samples.span);
    let starts = spans.chain(&trace.unlisted.span).map(|span| span.start);
    let first_reading = trace.board.samples.first().map(|sample| sample.time);
    let first = starts.chain(first_reading).fold(phase.tree.extent.start, Instant::min);
    let offset = (-first.since_zero()).or_zero();
    let frames = FxHashMap::default();
    let mut writer =
        Writer { out, trace, names: &names, frames, offset, rows: Vec::new(), last_id: BOARD, title: String::new() };
    let group = |pid: u32, name| json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } });
    write!(writer.out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}", group(FINDINGS, FINDINGS_TITLE))?;
    for (pid, name) in [(HOST, "Host threads"), (DEVICE, "GPU and DLA"), (BOARD, "Board")] {
        writer.event(&group(pid, name))?;
    }
    writer.phases(phase, diagnosis)?;
    writer.findings(phase, diagnosis)?;
    writer.threads(phase)?;
    writer.streams(phase)?;
    writer.board()?;
    Ok(writeln!(writer.out, "\n]}}")?)
}

/// Whether a text that begins with `head` is an export.
pub fn is_export(head: &str) -> bool {
    head.starts_with("{\"displayTimeUnit\"") && head.lines().nth(1).is_some_and(|line| line.contains(FINDINGS_TITLE))
}

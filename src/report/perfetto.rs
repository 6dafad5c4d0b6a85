//! The timeline in the Trace Event JSON format, which Perfetto opens.

use crate::analysis::Analysis;
use crate::diagnosis::Diagnosis;
use crate::trace::*;
use anyhow::Result;
use serde_json::json;
use std::io::Write;

/// The groups of tracks, which the format calls processes.
const FINDINGS: u32 = 1;
const HOST: u32 = 2;
const DEVICE: u32 = 3;
const BOARD: u32 = 4;

struct Writer<'a, W> {
    out: W,
    trace: &'a Trace,
    /// Each name as a JSON string.
    names: Vec<String>,
    /// Added to every time, since the format has no negative ones.
    offset: Nanos,
    /// The rows of the track being written: each one's id, and the ends of its open slices.
    rows: Vec<(u32, Vec<Nanos>)>,
    last_id: u32,
    title: String,
}

fn micros(time: Nanos) -> String {
    format!("{}.{:03}", time / MICRO, time % MICRO)
}

impl<W: Write> Writer<'_, W> {
    fn event(&mut self, event: &serde_json::Value) -> Result<()> {
        Ok(write!(self.out, ",\n{event}")?)
    }

    fn begin_track(&mut self, title: String) {
        (self.title, self.rows) = (title, Vec::new());
    }

    /// Slices on one row must nest, so one that overlaps another's end goes to a further row.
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
        let (row, start, length) = (self.row_for(group, span)?, micros(span.start + self.offset), micros(span.len()));
        let name = &self.names[name.index()];
        Ok(write!(
            self.out,
            ",\n{{\"ph\":\"X\",\"cat\":\"{category}\",\"name\":{name},\"pid\":{group},\"tid\":{row},\"ts\":{start},\"dur\":{length}{more}}}"
        )?)
    }

    fn findings(&mut self, run: &Analysis, diagnosis: &Diagnosis) -> Result<()> {
        for (finding, example) in diagnosis.report.findings.iter().zip(&diagnosis.examples) {
            self.begin_track(finding.code.clone());
            let span = example.as_ref().map_or(run.run, |example| example.stall.span);
            let (row, name) = (self.row_for(FINDINGS, span)?, format!("{}: {}", finding.code, finding.title));
            let args = json!({ "saving_s": finding.saving_s, "evidence": finding.evidence.join(" "), "fix": finding.advice.join(" ") });
            let (start, length) = ((span.start + self.offset) as f64 / 1e3, span.len() as f64 / 1e3);
            self.event(&json!({ "ph": "X", "cat": "finding", "name": name, "pid": FINDINGS, "tid": row, "ts": start, "dur": length, "args": args }))?;
        }
        Ok(())
    }

    fn threads(&mut self, run: &Analysis) -> Result<()> {
        let (trace, chains) = (self.trace, &run.graph.chains);
        for thread in chains.threads() {
            let label = trace.thread_label(thread);
            self.begin_track(format!("thread {label} ranges"));
            rows_of(&trace.ranges.thread, thread)
                .try_for_each(|row| self.slice(HOST, "range", trace.ranges.name[row], trace.ranges.span[row], ""))?;
            self.begin_track(format!("thread {label} CUDA"));
            for step in chains.of_thread(thread) {
                let flow = chains
                    .first_op(step)
                    .map_or(String::new(), |_| format!(",\"bind_id\":\"{:#x}\",\"flow_out\":true", step + 1));
                self.slice(HOST, "call", chains.steps.name[step], chains.steps.span[step], &flow)?;
            }
            // A thread that neither calls CUDA nor has ranges may belong to any process on the machine.
            if !chains.of_thread(thread).is_empty() || !rows_of(&trace.ranges.thread, thread).is_empty() {
                self.begin_track(format!("thread {label} waits"));
                rows_of(&trace.waits.thread, thread)
                    .try_for_each(|row| self.slice(HOST, "wait", trace.waits.name[row], trace.waits.span[row], ""))?;
            }
        }
        Ok(())
    }

    fn streams(&mut self, run: &Analysis) -> Result<()> {
        let trace = self.trace;
        for (stream, id) in trace.streams.iter().zip(0..) {
            for (is_dla, title) in [
                (false, format!("GPU {} stream {}", stream.device, stream.number)),
                (true, "DLA (inferred)".to_owned()),
            ] {
                self.begin_track(title);
                for op in
                    rows_of(&trace.ops.stream, StreamId(id)).filter(|op| (trace.ops.kind[*op] == OpKind::Dla) == is_dla)
                {
                    let flow = row(run.graph.chains.launcher[op])
                        .map_or(String::new(), |step| format!(",\"bind_id\":\"{:#x}\",\"flow_in\":true", step + 1));
                    self.slice(
                        DEVICE,
                        if trace.ops.kind[op] == OpKind::Kernel { "kernel" } else { "device" },
                        trace.ops.name[op],
                        trace.ops.span[op],
                        &flow,
                    )?;
                }
            }
        }
        Ok(())
    }

    fn board(&mut self) -> Result<()> {
        let board = &self.trace.board;
        for sample in board.samples.iter().filter(|_| self.trace.shows_board()) {
            let readings = [
                ("GPU load", sample.gpu_load),
                ("GPU MHz", sample.gpu_mhz),
                ("busiest core", sample.busiest_core()),
                ("celsius", sample.celsius),
                ("watts", sample.watts),
            ];
            for (name, value) in readings.into_iter().filter(|(_, value)| value.is_some()) {
                self.event(&json!({ "ph": "C", "name": name, "pid": BOARD, "ts": (sample.time + self.offset) as f64 / 1e3, "args": { "value": value } }))?;
            }
        }
        Ok(())
    }
}

pub fn write(run: &Analysis, diagnosis: &Diagnosis, out: impl Write) -> Result<()> {
    let trace = run.trace;
    let names = trace.names.iter().map(|(_, text)| json!(shorten(text)).to_string()).collect();
    let first = trace
        .waits
        .span
        .iter()
        .map(|span| span.start)
        .chain(trace.board.samples.first().map(|sample| sample.time))
        .fold(run.run.start, Nanos::min);
    let mut writer =
        Writer { out, trace, names, offset: (-first).max(0), rows: Vec::new(), last_id: BOARD, title: String::new() };
    let group =
        |pid: u32, name: &str| json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } });
    write!(writer.out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}", group(FINDINGS, "trace-lens findings"))?;
    [(HOST, "Host threads"), (DEVICE, "GPU and DLA"), (BOARD, "Board")]
        .into_iter()
        .try_for_each(|(pid, name)| writer.event(&group(pid, name)))?;
    writer.findings(run, diagnosis)?;
    writer.threads(run)?;
    writer.streams(run)?;
    writer.board()?;
    Ok(writeln!(writer.out, "\n]}}")?)
}

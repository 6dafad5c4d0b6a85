//! The JSON that `trtexec --exportTimes` writes.

use super::format::{Format, Reader, Standing};
use super::limits::Budget;
use super::text;
use crate::trace::{Builder, Duration, Inference, Instant, Software, Span};
use anyhow::{Result, ensure};
use serde::Deserialize;
use std::io::{BufRead, Read};

pub const FORMAT: Format = Format {
    label: "trtexec times",
    standing: Standing::OwnTimes,
    reader: Reader::Json {
        written_by: "`trtexec --exportTimes`",
        recognises: |head| head.contains("\"startComputeMs\"") || head.contains("\"computeMs\""),
        read,
    },
};

/// No run lasts this many milliseconds.
const LATEST_MS: f64 = 1e9;

/// TensorRT 8 renamed the copies.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    start_enq_ms: Option<f64>,
    end_enq_ms: Option<f64>,
    #[serde(alias = "startInMs")]
    start_h2d_ms: Option<f64>,
    #[serde(alias = "endInMs")]
    end_h2d_ms: Option<f64>,
    start_compute_ms: Option<f64>,
    end_compute_ms: Option<f64>,
    #[serde(alias = "startOutMs")]
    start_d2h_ms: Option<f64>,
    #[serde(alias = "endOutMs")]
    end_d2h_ms: Option<f64>,
}

fn read(mut json: &mut dyn BufRead, budget: &Budget, trace: &mut Builder) -> Result<()> {
    trace.platform.software.insert(Software::TensorRt);
    let (mut between, mut is_after_broken, mut has_other_text) = (Vec::new(), false, false);
    // Record by record, so that a list which is cut off or shortened for a post loses only the broken ones.
    while json.read_until(b'{', &mut between)? > 0 {
        has_other_text |= !is_after_broken && says_something(&between);
        between.clear();
        if json.fill_buf()?.is_empty() {
            break;
        }
        let record = Record::deserialize(&mut serde_json::Deserializer::from_reader(b"{".chain(&mut json)));
        is_after_broken = record.is_err();
        match record.ok().and_then(Record::inference) {
            Some(inference) => add(trace, inference),
            None => trace.count_damage("trtexec records not understood", 1),
        }
    }
    budget.spend(trace.ranges.len(), "events")?;
    if has_other_text {
        let warning = "Text around trtexec's records was not read. If it is another log, give it as a file of its own.";
        trace.warnings.push(warning.into());
    }
    ensure!(
        !trace.inferences.is_empty(),
        "looks like trtexec's --exportTimes, but holds no whole record with startComputeMs and endComputeMs"
    );
    Ok(())
}

fn says_something(text: &[u8]) -> bool {
    String::from_utf8_lossy(text).lines().any(text::says_something)
}

fn add(trace: &mut Builder, inference: Inference) {
    trace.inferences.push(inference);
    for (span, label, lane) in [
        (inference.enqueue, "enqueue", "host"),
        (inference.upload, "copy in", "copies"),
        (inference.compute, "compute", "GPU"),
        (inference.download, "copy out", "copies"),
    ] {
        if !span.is_empty() {
            let thread = trace.labelled_thread(lane);
            trace.add_own_range(span, thread, label);
        }
    }
}

impl Record {
    fn inference(self) -> Option<Inference> {
        let compute = span(self.start_compute_ms, self.end_compute_ms)?;
        let nothing = Span::at(compute.start);
        Some(Inference {
            enqueue: span(self.start_enq_ms, self.end_enq_ms).unwrap_or(nothing),
            upload: span(self.start_h2d_ms, self.end_h2d_ms).unwrap_or(nothing),
            compute,
            download: span(self.start_d2h_ms, self.end_d2h_ms).unwrap_or(nothing),
        })
    }
}

fn span(start_ms: Option<f64>, end_ms: Option<f64>) -> Option<Span> {
    let time =
        |ms: f64| if ms.abs() < LATEST_MS { Some(Instant::ZERO + Duration::from_seconds(ms / 1e3)) } else { None };
    Some(Span::new(time(start_ms?)?, time(end_ms?)?))
}

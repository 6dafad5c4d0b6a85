//! The JSON that `trtexec --exportTimes` writes.

use super::format::{Format, Reader, Standing};
use crate::trace::{Builder, Duration, Inference, Instant, Software, Span};
use anyhow::{Result, ensure};
use serde::Deserialize;
use std::io::{BufRead, Read};

pub const FORMAT: Format = Format {
    label: "trtexec times",
    standing: Standing::OwnTimes,
    reader: Reader::Json {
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

fn read(mut json: &mut dyn BufRead, trace: &mut Builder) -> Result<()> {
    trace.platform.software.insert(Software::TensorRt);
    // Record by record, so that a list which is cut off or shortened for a post loses only the broken ones.
    while json.skip_until(b'{')? > 0 && !json.fill_buf()?.is_empty() {
        let record = Record::deserialize(&mut serde_json::Deserializer::from_reader(b"{".chain(&mut json)));
        match record.ok().and_then(Record::inference) {
            Some(inference) => add(trace, inference),
            None => trace.count_damage("trtexec records not understood", 1),
        }
    }
    ensure!(
        !trace.inferences.is_empty(),
        "looks like trtexec's --exportTimes, but holds no whole record with startComputeMs and endComputeMs"
    );
    Ok(())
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

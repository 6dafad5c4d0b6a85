//! The JSON that `trtexec --exportTimes` writes.

use crate::trace::*;
use anyhow::{Result, bail};
use serde_json::Value;

pub fn read(text: &str) -> Result<Option<Trace>> {
    let head = &text[..text.floor_char_boundary(4096)];
    if !head.contains("\"startComputeMs\"") && !head.contains("\"computeMs\"") {
        let start = head.trim_start();
        if start.starts_with('{') && head.contains("\"verdict\"") {
            bail!("is a trace-lens report, not a trace. `trace-lens compare` reads those");
        }
        if start.starts_with(['{', '[']) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
            bail!("is JSON, but not the output of `trtexec --exportTimes`, the one JSON input that trace-lens reads");
        }
        return Ok(None);
    }
    let mut trace = Trace::new(Source::Trtexec);
    trace.platform.software.insert(Software::TensorRt);
    // Each record is flat, so it can be read on its own, and a list that is cut off loses only its last.
    for record in text.split('{').skip(1) {
        let fields = record.split_once('}').map(|(fields, _)| fields.replace("\n>", "\n"));
        match fields.and_then(|fields| inference(&serde_json::from_str(&format!("{{{fields}}}")).ok()?)) {
            Some(inference) => trace.inferences.push(inference),
            None => trace.count_damage("trtexec records not understood", 1),
        }
    }
    if trace.inferences.is_empty() {
        bail!("looks like trtexec's --exportTimes, but holds no whole record with startComputeMs and endComputeMs");
    }
    for Inference { enqueue, upload, compute, download } in trace.inferences.clone() {
        for (span, label, lane) in [
            (enqueue, "enqueue", "host"),
            (upload, "copy in", "copies"),
            (compute, "compute", "GPU"),
            (download, "copy out", "copies"),
        ] {
            if span.len() > 0 {
                let (thread, name) = (trace.labelled_thread(lane), trace.names.intern(label));
                trace.ranges.push(Range { span, thread, name, own: true });
            }
        }
    }
    Ok(Some(trace))
}

fn inference(record: &Value) -> Option<Inference> {
    let time = |key: String| record.get(key)?.as_f64().filter(|ms| ms.abs() < 1e9).map(|ms| from_seconds(ms / 1e3));
    let span = |names: &[&str]| {
        names.iter().find_map(|name| Some(Span::new(time(format!("start{name}Ms"))?, time(format!("end{name}Ms"))?)))
    };
    let compute = span(&["Compute"])?;
    let or_nothing = |span: Option<Span>| span.unwrap_or(Span::new(compute.start, compute.start));
    Some(Inference {
        enqueue: or_nothing(span(&["Enq"])),
        upload: or_nothing(span(&["H2d", "In"])),
        compute,
        download: or_nothing(span(&["D2h", "Out"])),
    })
}

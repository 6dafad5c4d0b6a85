//! Writes a constructed run as PyTorch's profiler would.

use super::{Event, Run};
use serde_json::{Value, json};

impl Run {
    /// One event a line. A range named like `app.py(3): main` is a Python function, and `aten::mm` an operator.
    pub fn kineto(&self) -> String {
        let event = |category: &str, name: &str, pid: i64, event: &Event, args: Value| {
            let start = event.start as f64 / 1e3;
            let length = (event.end - event.start) as f64 / 1e3;
            json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": event.lane, "ts": start, "dur": length, "args": args})
        };
        let mut events = Vec::new();
        for range in &self.ranges {
            let category = match &range.name {
                name if name.contains("): ") || name.starts_with(['<']) || name.starts_with("nn.") => "python_function",
                name if name.starts_with("aten::") => "cpu_op",
                _ => "user_annotation",
            };
            events.push(event(category, &range.name, self.pid, range, json!({})));
        }
        for call in &self.calls {
            events.push(event("cuda_runtime", &call.name, self.pid, call, json!({"correlation": call.id})));
        }
        for kernel in &self.kernels {
            let args = json!({
                "device": 0, "context": 1, "stream": kernel.lane, "correlation": kernel.id,
                "grid": [2, 1, 1], "block": [128, 1, 1], "registers per thread": 32,
            });
            events.push(event("kernel", &kernel.name, 0, kernel, args));
        }
        for copy in &self.transfers {
            let host = if copy.pageable { "Pageable" } else { "Pinned" };
            let name = match copy.is_download {
                true => format!("Memcpy DtoH (Device -> {host})"),
                false => format!("Memcpy HtoD ({host} -> Device)"),
            };
            let args = json!({"device": 0, "context": 1, "stream": copy.event.lane, "correlation": copy.event.id, "bytes": copy.bytes});
            events.push(event("gpu_memcpy", &name, 0, &copy.event, args));
        }
        let gpu = json!({"id": 0, "name": "Constructed GPU", "computeMajor": self.capability.0, "computeMinor": self.capability.1, "numSms": 80});
        let events: Vec<String> = events.iter().map(Value::to_string).collect();
        format!(
            "{{\"deviceProperties\": [{gpu}], \"traceEvents\": [\n{}\n], \"host_name\": \"canary-host\"}}",
            events.join(",\n")
        )
    }
}

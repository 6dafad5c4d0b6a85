//! The timestamps file that `trace-lens repro` writes. `docs/timestamps.md` defines it.

use super::Lines;
use super::fields::fields;
use crate::trace::*;
use anyhow::{Result, bail};

/// The first line, up to the format's version.
pub const HEADER: &str = "# trace-lens timestamps ";
const NEWEST_VERSION: u32 = 1;

pub fn read(lines: &mut Lines) -> Result<Option<Trace>> {
    let Some(version) = lines.texts.iter().take(20).find_map(|line| line.trim().strip_prefix(HEADER)) else {
        return Ok(None);
    };
    if !version.parse().is_ok_and(|version: u32| (1..=NEWEST_VERSION).contains(&version)) {
        bail!(
            "is a timestamps file of version {}, and this trace-lens reads up to {NEWEST_VERSION}. Upgrade it",
            words::cut(version, 20)
        );
    }
    let mut file = File { trace: Trace::new(Source::Reproducer), process: Process::default(), ended: false };
    file.trace.captured.os_calls = true;
    lines.offer(|line| line.trim_start().starts_with('#') || file.take(&fields(line, ',')).is_some());
    if !file.ended {
        file.trace.captured.cut_off = true;
        file.trace
            .warnings
            .push("The timestamps file is cut off: it has no `end` line. What it holds was analyzed.".into());
    }
    Ok(Some(file.trace))
}

struct File {
    trace: Trace,
    process: Process,
    ended: bool,
}

impl File {
    fn take(&mut self, cells: &[String]) -> Option<()> {
        let text = |at: usize| cells.get(at).map(String::as_str);
        let id = |at: usize| text(at)?.parse::<u32>().ok();
        let time = |at: usize| text(at)?.parse::<Nanos>().ok();
        let Self { trace, process, ended } = self;
        match text(0)? {
            "end" => *ended = true,
            "process" => process.pid = id(1)?,
            "cuda" => trace.platform.cuda = cuda_version(time(1)?),
            "clock" => {
                trace.clock = Clock { epoch: time(1), monotonic: time(2), local: None };
                trace
                    .remarks
                    .push(format!("GPU times were brought onto the host's clock to within {}.", words::time(time(3)?)));
            }
            "gpu" => {
                let (name, capability, sms) = (words::cut(&printable(text(1)?), 60), (id(2)?, id(3)?), id(4)?);
                let (warps_per_sm, blocks_per_sm, registers_per_sm, shared_bytes_per_sm) =
                    (id(5)?, id(6)?, id(7)?, id(8)?);
                let gpu = Gpu {
                    name,
                    identity: String::new(),
                    capability,
                    sms,
                    warps_per_sm,
                    blocks_per_sm,
                    registers_per_sm,
                    shared_bytes_per_sm,
                };
                trace.platform.gpus.insert(0, gpu);
            }
            "stream" => {
                let modes = [
                    ("blocking", StreamMode::Blocking),
                    ("non-blocking", StreamMode::NonBlocking),
                    ("null", StreamMode::Null),
                ];
                trace.stream_modes.insert((*process, id(1)?), modes.iter().find(|mode| Some(mode.0) == text(2))?.1);
            }
            kind => self.take_event(kind, id(1)?, Span::new(time(2)?, time(3)?), &cells[4..])?,
        }
        Some(())
    }

    /// `lane` is a thread's id or a stream's number.
    fn take_event(&mut self, kind: &str, lane: u32, span: Span, cells: &[String]) -> Option<()> {
        let Self { trace, process, .. } = self;
        let text = |at: usize| cells.get(at).map(String::as_str);
        let id = |at: usize| text(at)?.parse::<u32>().ok();
        let stream = |trace: &mut Trace, number: u32| {
            trace.add_stream(Stream { process: *process, number, ..Stream::default() })
        };
        if let "call" | "wait" | "range" | "compile" = kind {
            let (thread, name) = (trace.thread_id(process.pid, lane.into()), trace.names.intern(text(0)?));
            match kind {
                "call" => {
                    let correlation = id(1)?;
                    trace.calls.push(Call { span, thread, name, correlation });
                    if let Some(stream) = id(2).map(|number| stream(trace, number)) {
                        trace.targets.insert((*process, correlation), Target { stream: Some(stream), event: None });
                    }
                }
                "wait" => trace.waits.push(Wait { span, thread, name, kind: WaitKind::of_call(text(0)?)? }),
                "range" => trace.ranges.push(Range { span, thread, name, own: true }),
                _ => trace.overheads.push(Overhead { span, thread: Some(thread), kind: OverheadKind::Compiler }),
            }
            return Some(());
        }
        let copy =
            || Some(Shape { bytes: text(1)?.parse().ok()?, pageable: text(2)? == "pageable", ..Shape::default() });
        let (kind, shape) = match kind {
            "kernel" => (
                OpKind::Kernel,
                Shape { blocks: id(2)?.into(), threads_per_block: id(3)?, registers: id(4)?, ..Shape::default() },
            ),
            "upload" => (OpKind::Upload, copy()?),
            "graph" => (OpKind::Graph, Shape::default()),
            _ => return None,
        };
        let name = trace.names.intern(if kind == OpKind::Kernel { text(1)? } else { kind.label() });
        let (stream, shape) = (stream(trace, lane), trace.add_shape(shape));
        trace.ops.push(Op { span, stream, kind, name, shape, correlation: id(0)? });
        Some(())
    }
}

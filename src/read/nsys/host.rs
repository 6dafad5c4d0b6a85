//! What the host's threads did, in an nsys export.

use super::{Reader, thread};
use crate::read::cupti::{table, timed};
use crate::trace::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// NVTX event types that are ranges: push and pop, start and end, and their two NVTXT twins.
const RANGE_TYPES: [i64; 4] = [59, 60, 70, 71];
const DOMAIN_CREATED: i64 = 75;
/// `threadState` of a thread that was taken off the CPU while it could still run.
const PREEMPTED: i64 = 1;
/// A shorter time off the CPU is the scheduler's own doing.
const SHORTEST_BLOCK: Nanos = 100 * MICRO;
/// A wait's owner shows in the frames just above the C library's.
const OWNER_DEPTH: i64 = 3;

impl Reader<'_> {
    pub(super) fn calls(&mut self) {
        let Self { db, strings, trace } = self;
        db.scan(&table("RUNTIME"), &["start", "end", "globalTid", "nameId", "correlationId"], |row| {
            let Some(span) = timed(trace, row) else { return };
            let (thread, name) = (thread(trace, row.int(2)), strings.name(trace, row.get(3)));
            trace.calls.push(Call { span, thread, name, correlation: row.id(4) });
        });
    }

    pub(super) fn ranges(&mut self) {
        let Self { db, strings, trace } = self;
        db.scan("NVTX_EVENTS", &["start", "end", "globalTid", "eventType", "textId", "text"], |row| {
            let text = row.text(5);
            if row.int(3) == DOMAIN_CREATED {
                trace.platform.software.extend(Software::named_in(&text));
            }
            let Some(span) = row.span().filter(|_| row.get(3).is_none_or(|kind| RANGE_TYPES.contains(&kind))) else {
                return;
            };
            let name = if text.is_empty() { strings.name(trace, row.get(4)) } else { trace.names.intern(&text) };
            let thread = thread(trace, row.int(2));
            match trace.text(name) {
                "Waiting for GIL" => trace.waits.push(Wait { span, thread, name, kind: WaitKind::Gil }),
                "Holding GIL" => {}
                _ => trace.ranges.push(Range { span, thread, name, own: false }),
            }
        });
    }

    pub(super) fn os_calls(&mut self) {
        let Self { db, strings, trace } = self;
        let (mut drivers, mut interpreters, mut named) =
            (FxHashSet::default(), FxHashSet::default(), FxHashSet::default());
        let mut modules = FxHashSet::default();
        db.scan("OSRT_CALLCHAINS", &["id", "symbol", "module", "stackDepth"], |row| {
            modules.insert(row.int(2));
            if row.int(3) <= OWNER_DEPTH {
                let (symbol, module) = (strings.text(row.int(1)), strings.text(row.int(2)));
                if ["libcuda.so", "libcupti", "libnvidia-", "libnvrm", "libnvcudla"]
                    .iter()
                    .any(|name| module.contains(name))
                {
                    drivers.insert(row.int(0));
                } else if ["take_gil", "PyEval_RestoreThread", "PyEval_Acquire", "PyGILState_Ensure"]
                    .iter()
                    .any(|name| symbol.contains(name))
                {
                    interpreters.insert(row.int(0));
                } else if row.int(3) == 1 && !module.contains("python") {
                    named.insert(row.int(0));
                }
            }
        });
        trace
            .platform
            .software
            .extend(modules.into_iter().filter_map(|module| Software::named_in(strings.text(module))));

        let python = trace.platform.may_be_python();
        let gil_is_traced = !trace.waits.is_empty();
        let mut kinds = FxHashMap::default();
        db.scan("OSRT_API", &["start", "end", "globalTid", "nameId", "callchainId"], |row| {
            trace.captured.os_calls = true;
            let (kind, timed_wait) = *kinds.entry(row.int(3)).or_insert_with(|| {
                let name = strings.text(row.int(3));
                (WaitKind::of_call(name), name == "pthread_cond_timedwait")
            });
            let chain = row.get(4).unwrap_or(-1);
            let (Some(mut kind), Some(span), false) = (kind, row.span(), drivers.contains(&chain)) else { return };
            // CPython takes its lock with timed waits of 5 ms. Its symbols are often stripped.
            let looks_like_gil = python && timed_wait && !named.contains(&chain) && span.len() < 10 * MILLI;
            if kind == WaitKind::Signal && (interpreters.contains(&chain) || looks_like_gil) {
                if gil_is_traced {
                    return;
                }
                kind = WaitKind::Gil;
            }
            let (thread, name) = (thread(trace, row.int(2)), strings.name(trace, row.get(3)));
            trace.waits.push(Wait { span, thread, name, kind });
        });
    }

    pub(super) fn scheduler(&mut self) {
        let mut switches = Vec::new();
        self.db.scan("SCHED_EVENTS", &["globalTid", "start", "isSchedIn", "threadState"], |row| {
            switches.push((row.int(0), row.int(1), row.int(2) != 0, row.int(3) == PREEMPTED));
        });
        switches.sort_unstable();
        let trace = &mut self.trace;
        trace.captured.scheduler = !switches.is_empty();
        for pair in switches.windows(2) {
            if let [(out_of, start, false, false), (into, end, true, _)] = *pair
                && out_of == into
                && end.saturating_sub(start) >= SHORTEST_BLOCK
            {
                let (thread, name) = (thread(trace, into), trace.names.intern("[off the CPU]"));
                trace.waits.push(Wait { span: Span::new(start, end), thread, name, kind: WaitKind::OffCpu });
            }
        }
    }

    pub(super) fn samples(&mut self) {
        let Self { db, strings, trace } = self;
        // The innermost named frame of each sample, preferring the program's own to the system's libraries.
        let mut functions: FxHashMap<i64, ((bool, i64), i64)> = FxHashMap::default();
        db.scan("SAMPLING_CALLCHAINS", &["id", "symbol", "module", "stackDepth", "unresolved", "kernelMode"], |row| {
            if row.int(4) == 0 && row.int(5) == 0 && !strings.text(row.int(1)).starts_with(['[', '0']) {
                let system =
                    ["libc.so", "libc-", "libstdc++", "libm.so", "libm-", "libpthread", "libToolsInjection", "[vdso]"];
                let rank = (system.iter().any(|name| strings.text(row.int(2)).contains(name)), row.int(3));
                let best = functions.entry(row.int(0)).or_insert((rank, row.int(1)));
                *best = (*best).min((rank, row.int(1)));
            }
        });
        db.scan("COMPOSITE_EVENTS", &["id", "start", "globalTid", "cpuCycles"], |row| {
            if let Some((_, symbol)) = functions.get(&row.int(0)).filter(|_| row.get(3) != Some(0)) {
                let (thread, name) = (thread(trace, row.int(2)), strings.name(trace, Some(*symbol)));
                trace.samples.push(Sample { span: Span::new(row.int(1), row.int(1)), thread, name });
            }
        });
    }

    pub(super) fn overheads(&mut self) {
        let Self { db, strings, trace } = self;
        for table in ["PROFILER_OVERHEAD".to_owned(), table("OVERHEAD")] {
            db.scan(&table, &["start", "end", "globalTid", "nameId", "overheadType"], |row| {
                let name = strings.text(row.int(3));
                let kind = match row.get(4) {
                    Some(2) => OverheadKind::Compiler,
                    Some(8) => OverheadKind::QueueFull,
                    // Module and function loading are the program's own first-use costs.
                    Some(6 | 7) => return,
                    _ if name.contains("ptxjitcompiler") => OverheadKind::CompilerLoaded,
                    _ if name.contains("JIT") && name.contains("ompil") => OverheadKind::Compiler,
                    _ if name.starts_with("dlopen") && !name.contains("cupti") => return,
                    _ => OverheadKind::Profiler,
                };
                if let Some(span) = row.span() {
                    let thread = Some(thread(trace, row.int(2)));
                    trace.overheads.push(Overhead { span, thread, kind });
                }
            });
        }
    }
}

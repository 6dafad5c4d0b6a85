//! What nsys exports and nvprof databases share, since both store CUPTI's records.

use super::database::{Database, Row};
use super::memory::BYTES_PER_EVENT;
use super::options::Options;
use crate::trace::*;
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

pub const NO_TIMES: &str = "rows with no times";
const NO_NAME: &str = "rows whose name is missing";

/// The columns that [`kernel_shape`] reads.
pub const SHAPE_COLUMNS: [&str; 9] = [
    "gridX",
    "gridY",
    "gridZ",
    "blockX",
    "blockY",
    "blockZ",
    "registersPerThread",
    "staticSharedMemory",
    "dynamicSharedMemory",
];

pub fn table(kind: &str) -> String {
    format!("CUPTI_ACTIVITY_KIND_{kind}")
}

pub fn kernel_shape(row: Row, first: usize) -> Shape {
    let product = |from: usize| (from..from + 3).fold(1u64, |all, column| all.saturating_mul(row.id(column).into()));
    Shape {
        blocks: product(first),
        threads_per_block: product(first + 3).min(u32::MAX.into()) as u32,
        registers: row.id(first + 6),
        shared_bytes: row.id(first + 7).saturating_add(row.id(first + 8)),
        ..Shape::default()
    }
}

/// A row's span. A row without one is counted.
pub fn timed(trace: &mut Trace, row: Row) -> Option<Span> {
    let span = row.span();
    trace.count_damage(NO_TIMES, usize::from(span.is_none()));
    span
}

/// The stream and event of a synchronization row or an event record. CUPTI writes all ones for "none".
pub fn target(trace: &mut Trace, stream: Stream, event: u32) -> Target {
    Target {
        stream: (stream.number != u32::MAX).then(|| trace.add_stream(stream)),
        event: Some(event).filter(|event| *event != u32::MAX && *event != 0),
    }
}

/// Refuses, before any is read, more events than the user allows.
pub fn check_size(db: &Database, tables: impl Iterator<Item = String>, options: &Options) -> Result<()> {
    let events: u64 = tables.map(|table| db.count(&table)).sum();
    ensure!(
        events <= options.most_events,
        "holds {} events, more than the limit of {}. Analyze a stretch with --range 10s..20s, or raise --max-events if \
         there is memory for about {BYTES_PER_EVENT} bytes an event",
        words::number(events as usize),
        words::number(options.most_events as usize)
    );
    Ok(())
}

pub fn demangle(name: &str) -> String {
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle().ok()).unwrap_or_else(|| name.to_owned())
}

/// A database's strings. Only those that an event uses become names, so the rest cannot reach a report.
pub struct Strings {
    texts: FxHashMap<i64, String>,
    names: FxHashMap<i64, Name>,
}

impl Strings {
    pub fn read(db: &Database, table: &str, id: &str) -> Self {
        let mut texts = FxHashMap::default();
        db.scan(table, &[id, "value"], |row| _ = texts.insert(row.int(0), row.text(1)));
        Self { texts, names: FxHashMap::default() }
    }

    pub fn text(&self, id: i64) -> &str {
        self.texts.get(&id).map_or("", String::as_str)
    }

    /// The name of a kernel, call, range or function. A missing one is counted.
    pub fn name(&mut self, trace: &mut Trace, id: Option<i64>) -> Name {
        let intern = |text: &String| {
            trace.names.intern(&demangle(if text.starts_with("cu") { call_or_other(text) } else { text }))
        };
        let name =
            id.map(|id| *self.names.entry(id).or_insert_with(|| self.texts.get(&id).map(intern).unwrap_or_default()));
        let name = name.unwrap_or_default();
        trace.count_damage(NO_NAME, usize::from(name == Name::default()));
        name
    }

    /// Hides the user of every home folder that a string mentions.
    pub fn hide_users(&self, names: &mut Names) {
        let users =
            self.texts.values().filter_map(|text| text.split("/home/").nth(1)?.split(['/', ':', ' ', ';', '"']).next());
        users.collect::<std::collections::BTreeSet<_>>().into_iter().take(16).for_each(|user| names.hide(user));
    }
}

/// Strips the version from a CUDA call's name, and leaves a kernel such as `cutlass_v2` alone.
fn call_or_other(text: &str) -> &str {
    let plain = plain_call_name(text);
    let verb = plain.strip_prefix("cuda").or(plain.strip_prefix("cu")).unwrap_or_default();
    if verb.starts_with(char::is_uppercase) { plain } else { text }
}

/// A GPU's figures from cells 2 to 8: capability, SMs, and the warps, blocks, registers and shared bytes of one SM.
pub fn gpu_figures(row: Row) -> Gpu {
    Gpu {
        capability: (row.id(2), row.id(3)),
        sms: row.id(4),
        warps_per_sm: row.id(5),
        blocks_per_sm: row.id(6),
        registers_per_sm: row.id(7),
        shared_bytes_per_sm: row.id(8),
        ..Gpu::default()
    }
}

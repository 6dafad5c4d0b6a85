//! How many events this process has memory for, and how many of those are still free.

use super::options::MAX_EVENTS;
use crate::base::words;
use anyhow::{Result, ensure};
use std::sync::atomic::{AtomicU64, Ordering};

/// What an input is counted in.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    DatabaseRow,
    JsonEvent,
    Line,
}

impl Unit {
    /// Peak memory of an analysis with its reports, for each unit. Measured: up to 160 bytes for a database row, 190
    /// for a JSON event, and 670 for a line with three stages.
    fn bytes(self) -> u64 {
        match self {
            Self::DatabaseRow => 160,
            Self::JsonEvent => 250,
            Self::Line => 700,
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::DatabaseRow | Self::JsonEvent => "events",
            Self::Line => "lines",
        }
    }
}

/// The most that all inputs of a run may hold together.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    events: u64,
    bytes: u64,
}

impl Default for Limit {
    /// Running out of memory would kill the process without a word, so the limit is lower where memory is short.
    fn default() -> Self {
        let memories = [
            number_after("/proc/meminfo", "MemTotal:").map(|kibibytes| kibibytes << 10),
            number_after("/sys/fs/cgroup/memory.max", ""),
            crate::base::memory::cap(),
        ];
        Self { events: MAX_EVENTS, bytes: memories.into_iter().flatten().fold(u64::MAX, u64::min) }
    }
}

fn number_after(path: &str, key: &str) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.split_once(key)?.1.split_whitespace().next()?.parse().ok()
}

impl Limit {
    /// The user's own limit, whatever memory there is.
    pub fn of_events(events: u64) -> Self {
        Self { events, bytes: u64::MAX }
    }

    /// How many of one unit fit.
    pub fn most(self, unit: Unit) -> u64 {
        self.events.min(self.bytes / unit.bytes())
    }
}

/// How much of the limit the inputs have used.
pub struct Budget {
    limit: Limit,
    events: AtomicU64,
    bytes: AtomicU64,
}

impl Budget {
    /// The budget that is left once the databases' `rows` are read. `subject` begins the error for too many rows.
    pub fn after(rows: u64, limit: Limit, subject: &str) -> Result<Self> {
        let unit = Unit::DatabaseRow;
        ensure!(
            rows <= limit.most(unit),
            "{subject} {} events, more than the limit of {}. Analyze a stretch with --range 10s..20s, or raise \
             --max-events if there is memory for about {} bytes an event",
            words::number(rows as usize),
            words::number(limit.most(unit) as usize),
            unit.bytes()
        );
        Ok(Self { limit, events: rows.into(), bytes: (rows * unit.bytes()).into() })
    }

    /// Charges `count` more units of a text to the budget. `counted` is how many that text has charged before.
    pub fn spend(&self, count: usize, unit: Unit, counted: usize) -> Result<(), OverLimit> {
        let count = count as u64;
        let bytes = count * unit.bytes();
        let events_before = self.events.fetch_add(count, Ordering::Relaxed);
        let bytes_before = self.bytes.fetch_add(bytes, Ordering::Relaxed);
        if events_before + count > self.limit.events || bytes_before + bytes > self.limit.bytes {
            return Err(OverLimit { unit, most: self.limit.most(unit), is_shared: events_before > counted as u64 });
        }
        Ok(())
    }
}

/// A text holds too much. Unlike a file that cannot be read, it is not left out of an archive: the run is refused.
#[derive(Debug)]
pub struct OverLimit {
    unit: Unit,
    most: u64,
    /// Other inputs had already used part of the limit.
    is_shared: bool,
}

impl std::error::Error for OverLimit {}

impl std::fmt::Display for OverLimit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "has more {} than the limit of {}{}. Cut out the stretch that matters, record a shorter run, or raise \
             --max-events if there is memory for about {} bytes each",
            self.unit.noun(),
            words::number(self.most as usize),
            if self.is_shared { " leaves beside the other inputs" } else { "" },
            self.unit.bytes()
        )
    }
}

//! Streams a table's rows in order, while the next ones are fetched on the other cores.

use super::rows::{MIN_INTEGER, NULL};
use super::{Cells, Database, Record, quote};
use rayon::prelude::*;
use rusqlite::functions::{Aggregate, Context};
use rusqlite::types::ValueRef;
use std::cell::RefCell;
use std::sync::atomic::Ordering;

/// Rows to a parallel job: enough to hide the seek, few enough to stay in cache.
const CHUNK_ROWS: i64 = 8_192;
/// How many chunks are fetched in parallel while the previous batch of them, a wave, is visited.
const CHUNKS_PER_WAVE: usize = 32;

#[derive(Default)]
pub struct Chunk {
    values: Vec<i64>,
    texts: Vec<Box<[u8]>>,
}

impl Database {
    /// Visits every row in order. An absent table has none.
    pub fn scan<R: Record>(&self, table: &str, visit: impl FnMut(R::Row<'_>) + Send) {
        self.scan_without::<R>(table, &[], visit);
    }

    /// Like `scan`, but the `unwanted` columns are not fetched, and read as null.
    pub fn scan_without<R: Record>(&self, table: &str, unwanted: &[&str], mut visit: impl FnMut(R::Row<'_>) + Send) {
        if !self.has(table) {
            return;
        }
        let (columns, places) = self.find_columns(table, R::COLUMNS, unwanted);
        let queries = self.queries(table, &columns);
        let mut fetched: Vec<Chunk> = Vec::new();
        // The empty last wave fetches nothing, and has the one before it visited.
        for wave in queries.chunks(CHUNKS_PER_WAVE).chain([&[][..]]) {
            let consume = || {
                for chunk in &fetched {
                    for values in chunk.values.chunks_exact(columns.len()) {
                        visit(R::row(Cells { values, texts: &chunk.texts, places: places.iter() }));
                    }
                }
            };
            fetched = rayon::join(consume, || wave.par_iter().with_max_len(1).map(|sql| self.fetch(sql)).collect()).1;
        }
    }

    /// The columns to select, and the place of each wanted field among them.
    fn find_columns(&self, table: &str, wanted: &[&[&str]], unwanted: &[&str]) -> (Vec<String>, Vec<usize>) {
        let mut columns = Vec::new();
        let mut places = Vec::new();
        for names in wanted {
            match names.iter().find(|name| self.has_column(table, name) && !unwanted.contains(name)) {
                Some(name) => {
                    places.push(columns.len());
                    columns.push(quote(name));
                }
                None => places.push(usize::MAX),
            }
        }
        // Rows that have none of the columns are still counted.
        if columns.is_empty() {
            columns.push("NULL".to_owned());
        }
        (columns, places)
    }

    /// One query for each chunk.
    fn queries(&self, table: &str, columns: &[String]) -> Vec<String> {
        let select = format!("SELECT gather({}) {}", columns.join(","), self.rows_in_window(table));
        let Some((first, last)) = self.rowids(table) else { return vec![select] };
        let chunk =
            |from: i64| format!("{select} AND rowid BETWEEN {from} AND {}", from.saturating_add(CHUNK_ROWS - 1));
        (first..=last).step_by(CHUNK_ROWS as usize).map(chunk).collect()
    }

    /// The rows of a query, up to the first damaged page.
    fn fetch(&self, sql: &str) -> Chunk {
        if self.with(|db| db.query_row(sql, [], |_| Ok(()))).is_err() {
            self.met_damage.store(true, Ordering::Relaxed);
        }
        GATHERED.take()
    }
}

thread_local! {
    /// Where `Gather` leaves its rows, since an aggregate can return only one SQL value.
    static GATHERED: RefCell<Chunk> = RefCell::default();
}

/// An aggregate that keeps its arguments. That takes half the time of stepping through a result cell by cell.
pub struct Gather {
    /// A query fails past this many rows, which ends the scan of a damaged b-tree that leads in a circle.
    pub most_rows: u64,
}

impl Aggregate<Chunk, bool> for Gather {
    fn init(&self, row: &mut Context) -> rusqlite::Result<Chunk> {
        Ok(Chunk { values: Vec::with_capacity(row.len() * CHUNK_ROWS as usize), texts: Vec::new() })
    }

    fn step(&self, row: &mut Context, chunk: &mut Chunk) -> rusqlite::Result<()> {
        if chunk.values.len() as u64 > self.most_rows * row.len() as u64 {
            return Err(rusqlite::Error::QueryReturnedMoreThanOneRow);
        }
        for column in 0..row.len() {
            chunk.values.push(match row.get_raw(column) {
                ValueRef::Integer(value) if value >= MIN_INTEGER => value,
                ValueRef::Real(value) if value >= MIN_INTEGER as f64 => value as i64,
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    chunk.texts.push(bytes.into());
                    NULL + chunk.texts.len() as i64
                }
                _ => NULL,
            });
        }
        Ok(())
    }

    fn finalize(&self, _: &mut Context, chunk: Option<Chunk>) -> rusqlite::Result<bool> {
        GATHERED.set(chunk.unwrap_or_default());
        Ok(true)
    }
}

//! Reads tables of a stranger's SQLite file: read-only, with no view or trigger run, and row ranges in parallel.

use crate::trace::Span;
use anyhow::{Context as _, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rayon::prelude::*;
use rusqlite::config::DbConfig;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// Rows to a parallel job: enough to hide the seek, few enough to stay in cache.
const CHUNK_ROWS: i64 = 8_192;
const CHUNKS_PER_WAVE: usize = 32;
const LONGEST_VALUE: i32 = 64 << 20;
/// No row of any table fits in fewer bytes.
const SMALLEST_ROW: u64 = 6;

/// A cell is an integer, or one of these: null, or the index of a text above it.
const NULL: i64 = i64::MIN;
const LEAST_INTEGER: i64 = i64::MIN / 2;

pub struct Database {
    uri: String,
    bytes: u64,
    /// The columns of each real table.
    tables: BTreeMap<String, Vec<String>>,
    idle: Mutex<Vec<Connection>>,
    /// The tables that could not be read to their end.
    damaged: Mutex<BTreeSet<String>>,
    /// Timed tables give only the rows that touch this.
    pub window: Option<Span>,
}

#[derive(Default)]
struct Chunk {
    cells: Vec<i64>,
    texts: Vec<Box<[u8]>>,
}

/// One row's cells, in the order that they were asked for. A column that the table lacks is null.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    cells: &'a [i64],
    texts: &'a [Box<[u8]>],
}

impl<'a> Row<'a> {
    pub fn get(self, column: usize) -> Option<i64> {
        Some(self.cells[column]).filter(|cell| *cell >= LEAST_INTEGER)
    }

    pub fn int(self, column: usize) -> i64 {
        self.get(column).unwrap_or(0)
    }

    /// The low 32 bits, which is all that ids have.
    pub fn id(self, column: usize) -> u32 {
        self.int(column) as u32
    }

    /// The span in the first two cells, or `None` for a row whose times were not collected.
    pub fn span(self) -> Option<Span> {
        Some(Span::new(self.get(0)?, self.get(1)?)).filter(|span| *span != Span::default())
    }

    pub fn bytes(self, column: usize) -> &'a [u8] {
        let cell = self.cells[column];
        if cell == NULL || cell >= LEAST_INTEGER { &[] } else { &self.texts[(cell - NULL - 1) as usize] }
    }

    pub fn text(self, column: usize) -> String {
        self.get(column)
            .map_or_else(|| String::from_utf8_lossy(self.bytes(column)).into_owned(), |number| number.to_string())
    }
}

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path)?;
        let escaped = percent_encode(absolute.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        // An immutable database needs no lock and no side file, so it may sit in a read-only folder.
        let uri = format!("file:{escaped}?immutable=1");
        let (bytes, tables) = (path.metadata()?.len(), BTreeMap::new());
        let mut database = Self { uri, bytes, tables, idle: Mutex::default(), damaged: Mutex::default(), window: None };
        database.tables =
            database.with(list_tables).context("is a database too damaged to open. Record or export it again")?;
        Ok(database)
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.uri, flags)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        // Lets a file that is shorter than its header says be opened. The connection still cannot write.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_WRITABLE_SCHEMA, true)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, LONGEST_VALUE)?;
        connection.create_aggregate_function(
            "gather",
            -1,
            FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY,
            Gather { most_rows: self.most_rows() },
        )?;
        Ok(connection)
    }

    /// Lends a connection that no other thread is using.
    pub fn with<T>(&self, job: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let connection = spare.map_or_else(|| self.connect(), Ok)?;
        let result = job(&connection);
        idle().push(connection);
        result
    }

    pub fn tables(&self) -> &BTreeMap<String, Vec<String>> {
        &self.tables
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.contains_key(table)
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.tables.get(table).is_some_and(|columns| columns.iter().any(|name| name.eq_ignore_ascii_case(column)))
    }

    /// Whether the file ends early, or any table read so far did.
    pub fn is_damaged(&self) -> bool {
        let size =
            |pragma| self.with(|db| db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0))).unwrap_or(1);
        !self.bytes.is_multiple_of(size("page_size").max(1) as u64)
            || !self.damaged.lock().unwrap_or_else(PoisonError::into_inner).is_empty()
    }

    /// The first and last rowid, if they are dense enough to split the table by.
    fn rowids(&self, table: &str) -> Option<(i64, i64)> {
        let sql = format!("SELECT (SELECT min(rowid) FROM {0}), (SELECT max(rowid) FROM {0})", quote(table));
        let (first, last): (i64, i64) =
            self.with(|db| db.query_row(&sql, [], |row| Ok((row.get(0)?, row.get(1)?)))).ok()?;
        let usable = first <= last && last.abs_diff(first) <= self.most_rows() && !self.has_column(table, "rowid");
        usable.then_some((first, last))
    }

    /// No table of this file can hold more.
    pub fn most_rows(&self) -> u64 {
        self.bytes / SMALLEST_ROW
    }

    /// About how many rows a scan will give. Quick unless a window is set.
    pub fn count(&self, table: &str) -> u64 {
        if !self.has(table) {
            return 0;
        }
        let filter = self.filter(table);
        match self.rowids(table) {
            Some((first, last)) if filter == "1" => last.abs_diff(first) + 1,
            _ => {
                let sql = format!(
                    "SELECT count(*) FROM (SELECT 1 FROM {} NOT INDEXED WHERE {filter} LIMIT {})",
                    quote(table),
                    self.most_rows()
                );
                self.with(|db| db.query_row(&sql, [], |row| row.get::<_, i64>(0))).unwrap_or(0) as u64
            }
        }
    }

    fn filter(&self, table: &str) -> String {
        match self.window {
            Some(Span { start, end }) if self.has_column(table, "end") => {
                format!("\"end\" >= {start} AND start <= {end}")
            }
            _ => "1".to_owned(),
        }
    }

    /// Visits every row in order. The next rows are fetched in parallel meanwhile. An absent table has no rows.
    pub fn scan(&self, table: &str, columns: &[&str], mut visit: impl FnMut(Row) + Send) {
        if !self.has(table) {
            return;
        }
        let cells: Vec<String> =
            columns.iter().map(|name| if self.has_column(table, name) { quote(name) } else { "NULL".into() }).collect();
        let select = format!(
            "SELECT gather({}) FROM {} NOT INDEXED WHERE {}",
            cells.join(","),
            quote(table),
            self.filter(table)
        );
        let queries: Vec<String> = match self.rowids(table) {
            Some((first, last)) => (first..=last)
                .step_by(CHUNK_ROWS as usize)
                .map(|from| format!("{select} AND rowid BETWEEN {from} AND {}", from.saturating_add(CHUNK_ROWS - 1)))
                .collect(),
            None => vec![select],
        };
        let mut fetched: Vec<Chunk> = Vec::new();
        for wave in queries.chunks(CHUNKS_PER_WAVE).chain([&[][..]]) {
            let consume = || {
                for chunk in &fetched {
                    chunk.cells.chunks_exact(columns.len()).for_each(|cells| visit(Row { cells, texts: &chunk.texts }));
                }
            };
            let fetch = || wave.par_iter().with_max_len(1).map(|sql| self.fetch(table, sql)).collect();
            fetched = rayon::join(consume, fetch).1;
        }
    }

    /// The rows of a query, up to the first damaged page.
    fn fetch(&self, table: &str, sql: &str) -> Chunk {
        if self.with(|db| db.query_row(sql, [], |_| Ok(()))).is_err() {
            self.damaged.lock().unwrap_or_else(PoisonError::into_inner).insert(table.to_owned());
        }
        GATHERED.take()
    }
}

thread_local! {
    /// Where `Gather` leaves its rows, since an aggregate can return only one SQL value.
    static GATHERED: RefCell<Chunk> = RefCell::default();
}

/// An aggregate that keeps its arguments. That takes half the time of stepping through a result cell by cell.
struct Gather {
    /// Ends a b-tree that leads in a circle.
    most_rows: u64,
}

impl Aggregate<Chunk, bool> for Gather {
    fn init(&self, row: &mut Context) -> rusqlite::Result<Chunk> {
        Ok(Chunk { cells: Vec::with_capacity(row.len() * CHUNK_ROWS as usize), texts: Vec::new() })
    }

    fn step(&self, row: &mut Context, chunk: &mut Chunk) -> rusqlite::Result<()> {
        if chunk.cells.len() as u64 > self.most_rows * row.len() as u64 {
            return Err(rusqlite::Error::QueryReturnedMoreThanOneRow);
        }
        for column in 0..row.len() {
            chunk.cells.push(match row.get_raw(column) {
                ValueRef::Integer(value) if value >= LEAST_INTEGER => value,
                ValueRef::Real(value) if value >= LEAST_INTEGER as f64 => value as i64,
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

/// Views and virtual tables have no root page, and `table_info` leaves out computed columns: none of them is ever read.
fn list_tables(db: &Connection) -> rusqlite::Result<BTreeMap<String, Vec<String>>> {
    let mut statement = db.prepare(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 AND sql LIKE 'CREATE TABLE%' LIMIT 5000",
    )?;
    let names: Vec<String> = statement.query_map([], |row| row.get(0))?.map_while(Result::ok).collect();
    let columns = |table: &str| -> rusqlite::Result<Vec<String>> {
        db.prepare(&format!("PRAGMA table_info({})", quote(table)))?.query_map([], |row| row.get(1))?.collect()
    };
    Ok(names
        .into_iter()
        .filter_map(|name| columns(&name).ok().filter(|found| !found.is_empty()).map(|found| (name, found)))
        .collect())
}

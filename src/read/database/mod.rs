//! Opens a stranger's SQLite file: read-only, and with no view or trigger run.

mod rows;
mod scan;

pub(crate) use rows::record;
pub use rows::{Cell, Cells, Record};

use crate::base::Span;
use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};
use scan::Gather;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The longest string or blob that SQLite may load.
const MAX_VALUE_BYTES: i32 = 64 << 20;
/// No row of any table fits in fewer bytes.
const MIN_ROW_BYTES: u64 = 6;

pub struct Database {
    uri: String,
    bytes: u64,
    /// The columns of each real table.
    tables: BTreeMap<String, Vec<String>>,
    idle: Mutex<Vec<Connection>>,
    /// Some table could not be read to its end.
    met_damage: AtomicBool,
    /// If set, a table with an `end` column gives only the rows that touch this span.
    pub window: Option<Span>,
}

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path)?;
        // An immutable database needs no lock and no side file, so it may sit in a read-only folder.
        let uri = format!("file:{}?immutable=1", percent_encode(absolute.as_os_str().as_bytes(), NON_ALPHANUMERIC));
        let bytes = path.metadata()?.len();
        let too_damaged = "is a database too damaged to open. Record or export it again";
        let connection = connect(&uri, bytes / MIN_ROW_BYTES).inspect_err(give_up_if_memory).context(too_damaged)?;
        let tables = list_tables(&connection).inspect_err(give_up_if_memory).context(too_damaged)?;
        Ok(Self { uri, bytes, tables, idle: vec![connection].into(), met_damage: false.into(), window: None })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lends a connection that no other thread is using.
    pub fn with<T>(&self, job: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        let spare = self.idle().pop();
        let connection = match spare {
            Some(connection) => connection,
            None => connect(&self.uri, self.most_rows()).inspect_err(give_up_if_memory)?,
        };
        let result = job(&connection).inspect_err(give_up_if_memory);
        self.idle().push(connection);
        result
    }

    /// Closes the file until it is next needed.
    pub fn disconnect(&self) {
        self.idle().clear();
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
        let page = self.with(|db| db.pragma_query_value(None, "page_size", |row| row.get::<_, i64>(0))).unwrap_or(1);
        !self.bytes.is_multiple_of(page.max(1) as u64) || self.met_damage.load(Ordering::Relaxed)
    }

    /// An upper bound on the rows of any table, from the size of the file.
    pub fn most_rows(&self) -> u64 {
        self.bytes / MIN_ROW_BYTES
    }

    /// The two numbers that a query gives.
    fn pair(&self, sql: &str) -> Option<(i64, i64)> {
        self.with(|db| db.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))).ok()
    }

    /// The first and last rowid, if they are dense enough to split the table by.
    fn rowids(&self, table: &str) -> Option<(i64, i64)> {
        let sql = format!("SELECT (SELECT min(rowid) FROM {0}), (SELECT max(rowid) FROM {0})", quote(table));
        let (first, last) = self.pair(&sql)?;
        let is_usable = first <= last && last.abs_diff(first) <= self.most_rows() && !self.has_column(table, "rowid");
        if is_usable { Some((first, last)) } else { None }
    }

    /// About how many rows a scan will give. Quick unless a window is set.
    pub fn count(&self, table: &str) -> u64 {
        if !self.has(table) {
            return 0;
        }
        if self.window_of(table).is_none()
            && let Some((first, last)) = self.rowids(table)
        {
            return last.abs_diff(first) + 1;
        }
        let rows = format!("SELECT 1 {} LIMIT {}", self.rows_in_window(table), self.most_rows());
        let sql = format!("SELECT count(*) FROM ({rows})");
        self.with(|db| db.query_row(&sql, [], |row| row.get::<_, i64>(0))).unwrap_or(0) as u64
    }

    /// The span from the earliest start to the latest end in a table, whatever the window.
    pub fn extent(&self, table: &str) -> Option<Span> {
        if !self.has_column(table, "end") {
            return None;
        }
        let table = quote(table);
        let most = self.most_rows();
        let rows =
            format!("SELECT start, \"end\" FROM {table} NOT INDEXED WHERE \"end\" > 0 AND start <> 0 LIMIT {most}");
        let (start, end) = self.pair(&format!("SELECT min(start), max(\"end\") FROM ({rows})"))?;
        Some(Span::from_nanos(start, end))
    }

    fn window_of(&self, table: &str) -> Option<Span> {
        if self.has_column(table, "end") { self.window } else { None }
    }

    /// A query's FROM and WHERE. A row with no end, such as one that names a domain, may hold for all that follows.
    fn rows_in_window(&self, table: &str) -> String {
        let condition = match self.window_of(table) {
            Some(Span { start, end }) => {
                format!("coalesce(\"end\" >= {}, 1) AND start <= {}", start.nanos(), end.nanos())
            }
            None => "1".to_owned(),
        };
        format!("FROM {} NOT INDEXED WHERE {condition}", quote(table))
    }
}

/// Exits if SQLite ran out of memory, so that the lost rows do not pass for damage. SQLite gives the same error for an
/// absurd length in a damaged file, so memory is checked first.
pub fn give_up_if_memory(error: &rusqlite::Error) {
    if error.sqlite_error_code() == Some(rusqlite::ErrorCode::OutOfMemory) {
        crate::base::memory::give_up_if_short();
    }
}

fn connect(uri: &str, most_rows: u64) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(uri, flags)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    // Lets a file that is shorter than its header says be opened. The connection still cannot write.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_WRITABLE_SCHEMA, true)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    connection.create_aggregate_function("gather", -1, flags, Gather { most_rows })?;
    Ok(connection)
}

/// Views and virtual tables have no root page, and `table_info` leaves out computed columns: none of them is ever read.
fn list_tables(db: &Connection) -> rusqlite::Result<BTreeMap<String, Vec<String>>> {
    let mut statement = db.prepare(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 AND sql LIKE 'CREATE TABLE%' LIMIT 5000",
    )?;
    let names: Vec<String> = statement.query_map([], |row| row.get(0))?.map_while(Result::ok).collect();
    let columns_of = |table: &str| -> rusqlite::Result<Vec<String>> {
        db.prepare(&format!("PRAGMA table_info({})", quote(table)))?.query_map([], |row| row.get(1))?.collect()
    };
    let mut tables = BTreeMap::new();
    for name in names {
        if let Ok(columns) = columns_of(&name).inspect_err(give_up_if_memory)
            && !columns.is_empty()
        {
            tables.insert(name, columns);
        }
    }
    Ok(tables)
}

//! What trace-lens notes in its own copy of a trace, because the copy's rows cannot show it.

use super::database::{Database, record};
use rusqlite::Connection;

/// An empty table whose presence says that names were replaced by numbers.
const NUMBERED_NAMES_TABLE: &str = "TRACE_LENS_NUMBERED_NAMES";
/// An empty table whose presence says that the original was cut off or damaged.
const CUT_OFF_TABLE: &str = "TRACE_LENS_CUT_OFF";
/// A table whose one row holds the program's exit status.
const EXIT_TABLE: &str = "TRACE_LENS_EXIT";

record! {
    ExitRow {
        status: "status",
    }
}

#[derive(Clone, Copy)]
pub struct Marks {
    /// The copy was made by `scrub --anonymize`.
    pub has_numbered_names: bool,
    /// The original was cut off or damaged.
    pub is_cut_off: bool,
    /// The recorded program failed with this status.
    pub exit_status: Option<u8>,
}

impl Marks {
    pub fn read(db: &Database) -> Self {
        let mut exit_status = None;
        db.scan::<ExitRow>(EXIT_TABLE, |row| exit_status = u8::try_from(row.status.int()).ok());
        Self { has_numbered_names: db.has(NUMBERED_NAMES_TABLE), is_cut_off: db.has(CUT_OFF_TABLE), exit_status }
    }

    pub fn write(self, copy: &Connection) -> rusqlite::Result<()> {
        for (table, is_set) in [(NUMBERED_NAMES_TABLE, self.has_numbered_names), (CUT_OFF_TABLE, self.is_cut_off)] {
            if is_set {
                copy.execute(&format!("CREATE TABLE {table} (unused INTEGER)"), [])?;
            }
        }
        if let Some(status) = self.exit_status {
            copy.execute(&format!("CREATE TABLE {EXIT_TABLE} AS SELECT ? AS status"), [status])?;
        }
        Ok(())
    }

    pub fn is_table(name: &str) -> bool {
        [NUMBERED_NAMES_TABLE, CUT_OFF_TABLE, EXIT_TABLE].contains(&name)
    }
}

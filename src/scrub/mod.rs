//! A copy of a trace that is safe to attach: a new database, into which only what is known to be harmless is copied.

mod policy;

use crate::read::database::{Database, quote};
use crate::read::open::{Content, open};
use crate::read::{self, StringRow};
use crate::trace::{Names, Software, Trace, words};
use anyhow::{Context, Result, bail};
use policy::Text;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, params_from_iter};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::path::Path;

pub struct Outcome {
    /// What to call the database inside an archive.
    pub file_name: &'static str,
    /// What was removed, for the user.
    pub lines: Vec<String>,
}

struct Scrubber<'a> {
    source: &'a Database,
    copy: &'a Connection,
    /// Knows the host and user names.
    names: Names,
    anonymize: bool,
    /// The processes that used CUDA or NVTX.
    traced: FxHashSet<u32>,
    /// The strings that a kept row points to.
    strings: BTreeMap<i64, Text>,
    /// The call chains and samples that a kept row points to, by the table that holds their frames.
    chains: FxHashSet<(bool, i64)>,
    aliases: FxHashMap<String, String>,
    /// By what they were.
    removed: BTreeMap<&'static str, usize>,
}

pub fn scrub(input: &Path, output: &Path, anonymize: bool) -> Result<Outcome> {
    let opened = open(input)?;
    let [Content::Database(file)] = opened.contents.as_slice() else {
        bail!(
            "is not one nsys or nvprof database, which is what scrub copies. The reports made from a text input are safe to attach"
        );
    };
    let trace = read::read_database(file)?;
    let threads = trace.calls.thread.iter().chain(&trace.ranges.thread).map(|thread| trace.process_of(*thread).pid);
    let traced = threads.chain(trace.streams.iter().map(|stream| stream.process.pid)).collect();
    let Trace { names, warnings, .. } = trace;

    let (source, copy) = (Database::open(file)?, Connection::open(output)?);
    let is_nvprof = read::is_nvprof(&source);
    let (strings, chains, aliases, removed) = Default::default();
    let mut scrubber =
        Scrubber { source: &source, copy: &copy, names, anonymize, traced, strings, chains, aliases, removed };
    let string_table = if is_nvprof { ("StringTable", "_id_") } else { ("StringIds", "id") };
    let (mut kept, dropped): (Vec<&String>, Vec<&String>) = source
        .tables()
        .keys()
        .filter(|table| *table != string_table.0)
        .partition(|table| policy::texts_of(table).is_some());
    // Frames are kept only for the rows that were.
    kept.sort_by_key(|table| table.ends_with("CALLCHAINS"));
    let mut write = || {
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
        kept.iter().try_for_each(|table| scrubber.copy_table(table))?;
        scrubber.copy_strings(string_table)?;
        // `nvprof -i` insists on the tables of its schema, so those that go are left empty.
        dropped
            .iter()
            .filter(|table| is_nvprof && table.starts_with("CUPTI_ACTIVITY_KIND_") && is_identifier(table))
            .try_for_each(|table| scrubber.create(table).map(drop))?;
        anyhow::Ok(copy.execute_batch("COMMIT")?)
    };
    write().context("cannot be copied; set TMPDIR to a folder with more room")?;

    let emptied: Vec<String> = dropped
        .iter()
        .filter(|table| source.count(table) > 0)
        .map(|table| words::cut(&scrubber.names.clean(table), 40))
        .collect();
    let mut lines =
        vec!["Wrote a copy with no host name, user name, home path, command line or environment. Removed:".to_owned()];
    lines.extend(
        scrubber
            .removed
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(what, count)| format!("- {what}: {}", words::number(*count))),
    );
    lines.extend(
        (!emptied.is_empty())
            .then(|| format!("- tables that the diagnosis does not use: {}", words::list(&emptied, 8))),
    );
    lines.push(
        if anonymize {
            "Kernel, range and function names were replaced by numbers."
        } else {
            "Kernel, range, function and library names stay; --anonymize replaces those too."
        }
        .to_owned(),
    );
    lines.extend(warnings);
    Ok(Outcome { file_name: if is_nvprof { "trace.nvvp" } else { "trace.sqlite" }, lines })
}

fn is_identifier(name: &str) -> bool {
    name.len() < 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Scrubber<'_> {
    /// Makes the table anew from its columns' names and kinds, so that no comment, default or trigger comes along.
    fn create(&self, table: &str) -> Result<Vec<String>> {
        let describe = |db: &Connection| -> rusqlite::Result<Vec<(String, String, i64)>> {
            db.prepare(&format!("PRAGMA table_info({})", quote(table)))?
                .query_map([], |row| Ok((row.get(1)?, row.get(2)?, row.get(5)?)))?
                .collect()
        };
        let mut columns = self.source.with(describe)?;
        columns.retain(|(name, ..)| is_identifier(name));
        let has_one_key = columns.iter().filter(|(.., key)| *key > 0).count() == 1;
        let define = |(name, kind, key): &(String, String, i64)| {
            let kind = ["INTEGER", "INT", "TEXT", "REAL", "BLOB"]
                .into_iter()
                .find(|known| kind.eq_ignore_ascii_case(known))
                .unwrap_or_default();
            format!(
                "{} {kind}{}",
                quote(name),
                if has_one_key && *key > 0 && kind == "INTEGER" { " PRIMARY KEY" } else { "" }
            )
        };
        self.copy.execute(
            &format!("CREATE TABLE {} ({})", quote(table), columns.iter().map(define).collect::<Vec<_>>().join(", ")),
            [],
        )?;
        Ok(columns.into_iter().map(|(name, ..)| name).collect())
    }

    fn copy_table(&mut self, table: &str) -> Result<()> {
        let (columns, texts) = (self.create(table)?, policy::texts_of(table).unwrap_or_default());
        let rules: Vec<Option<Text>> =
            columns.iter().map(|column| texts.iter().find(|(name, _)| name == column).map(|(_, rule)| *rule)).collect();
        let mut insert = self.copy.prepare(&format!(
            "INSERT OR IGNORE INTO {} VALUES ({})",
            quote(table),
            vec!["?"; columns.len()].join(",")
        ))?;
        let select = format!(
            "SELECT {} FROM {} NOT INDEXED LIMIT {}",
            columns.iter().map(|name| quote(name)).collect::<Vec<_>>().join(","),
            quote(table),
            self.source.most_rows()
        );
        let at = |name: &str| columns.iter().position(|column| column == name);
        let (owner, id, chain, name, value) =
            (at("globalTid").or(at("globalPid")), at("id"), at("callchainId"), at("name"), at("value"));
        let source = self.source;
        Ok(source.with(|db| {
            let mut statement = db.prepare(&select)?;
            let mut rows = statement.raw_query();
            // A damaged table gives the rows before the damage, as it does to `analyze`.
            while let Ok(Some(row)) = rows.next() {
                let number = |column: Option<usize>| row.get::<_, i64>(column?).ok();
                let text = |column: Option<usize>| {
                    column.and_then(|column| row.get::<_, String>(column).ok()).unwrap_or_default()
                };
                let is_command = policy::is_settings(table) && text(name).ends_with(":COMMAND");
                let reason = match () {
                    () if policy::is_settings(table) && !policy::keeps_setting(&text(name)) && !is_command => {
                        Some("settings, among them the environment, host and user")
                    }
                    () if number(owner)
                        .is_some_and(|global| !self.traced.contains(&read::process_of_global_id(global).pid)) =>
                    {
                        Some("rows of other processes")
                    }
                    () if table.ends_with("CALLCHAINS")
                        && !self.chains.contains(&(table.starts_with("OSRT"), number(id).unwrap_or(-1))) =>
                    {
                        Some("stack frames that no kept row uses")
                    }
                    () => None,
                };
                if let Some(reason) = reason {
                    *self.removed.entry(reason).or_default() += 1;
                    continue;
                }
                self.chains.extend(number(chain).filter(|_| table == "OSRT_API").map(|chain| (true, chain)));
                self.chains.extend(number(id).filter(|_| table == "COMPOSITE_EVENTS").map(|sample| (false, sample)));
                let rule = |column: usize| {
                    if is_command && Some(column) == value { Some(Text::Software) } else { rules[column] }
                };
                let cells = (0..columns.len())
                    .map(|column| row.get_ref(column).map(|cell| self.cell(cell, &columns[column], rule(column))));
                insert.execute(params_from_iter(cells.collect::<rusqlite::Result<Vec<Value>>>()?))?;
            }
            Ok(())
        })?)
    }

    fn cell(&mut self, cell: ValueRef, column: &str, rule: Option<Text>) -> Value {
        // Copies of different GPUs must stay apart when they are analyzed together.
        if column == "uuid"
            && let ValueRef::Text(uuid) | ValueRef::Blob(uuid) = cell
            && let Some(stand_in) = read::gpu_stand_in(uuid)
        {
            *self.removed.entry("GPU UUIDs, of which a short checksum stays").or_default() += 1;
            return if matches!(cell, ValueRef::Text(_)) {
                Value::Text(stand_in)
            } else {
                Value::Blob(stand_in.into())
            };
        }
        match (cell, rule) {
            (ValueRef::Null, _) => Value::Null,
            (ValueRef::Real(number), _) => Value::Real(number),
            (ValueRef::Integer(number), None) => Value::Integer(number),
            (ValueRef::Integer(id), Some(rule)) => {
                // A string that is used in two ways gets the gentler rule, which has shown it to be harmless.
                self.strings.entry(id).and_modify(|other| *other = rule.min(*other)).or_insert(rule);
                Value::Integer(id)
            }
            (ValueRef::Text(bytes), Some(rule)) => Value::Text(self.rewrite(&String::from_utf8_lossy(bytes), rule)),
            (ValueRef::Blob(bytes), _) if policy::keeps_blob(column, bytes) => Value::Blob(bytes.to_vec()),
            (ValueRef::Blob(bytes), _) => Value::Blob(vec![0; bytes.len().min(16)]),
            (ValueRef::Text(bytes), None) => {
                *self.removed.entry("other text, such as bus addresses and range payloads").or_default() +=
                    usize::from(!bytes.is_empty());
                Value::Text(String::new())
            }
        }
    }

    fn rewrite(&mut self, text: &str, rule: Text) -> String {
        let file = text.rsplit('/').next().unwrap_or_default();
        match rule {
            Text::Module if text.starts_with('/') && !file.contains(".so") && !file.starts_with("python") => {
                "program".to_owned()
            }
            Text::Module if self.anonymize && file.contains(".so") && !policy::is_common_library(file) => {
                if text.starts_with("dlopen(") { "dlopen(library.so)" } else { "library.so" }.to_owned()
            }
            Text::Module if text.starts_with("dlopen(") && text.contains('/') => {
                self.names.redact(&format!("dlopen({file}"))
            }
            Text::Module => self.names.redact(file),
            Text::Software => {
                let program = text.split(' ').next().and_then(|path| path.rsplit('/').next());
                program.and_then(Software::named_in).map_or("program", Software::mark).to_owned()
            }
            Text::Named(noun) if self.anonymize && !policy::is_well_known(text) && !text.starts_with(['[', '0']) => {
                let alias = format!("{noun}_{}", self.aliases.len() + 1);
                self.aliases.entry(text.to_owned()).or_insert(alias).clone()
            }
            // A mangled name has no word boundaries to find a secret by, so it is checked in its readable form.
            Text::Named(_) if text.starts_with("_Z") => {
                let readable = read::demangle(text);
                Some(self.names.redact(&readable)).filter(|clean| *clean != readable).unwrap_or_else(|| text.to_owned())
            }
            Text::Named(_) | Text::Plain => self.names.redact(text),
        }
    }

    fn copy_strings(&mut self, (table, id): (&str, &str)) -> Result<()> {
        self.copy.execute(&format!("CREATE TABLE {table} ({id} INTEGER PRIMARY KEY, value TEXT)"), [])?;
        let mut all = Vec::new();
        self.source.scan::<StringRow>(table, |row| all.push((row.id.int(), row.value.text())));
        let mut insert = self.copy.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES (?, ?)"))?;
        for (id, text) in all {
            match self.strings.get(&id).copied() {
                _ if text == "-- null --" => _ = insert.execute((id, text))?,
                Some(rule) => _ = insert.execute((id, self.rewrite(&text, rule)))?,
                None => {
                    *self.removed.entry("strings that no kept row uses, such as environments and paths").or_default() +=
                        1
                }
            }
        }
        Ok(())
    }
}

//! What becomes of each value of a kept row.

use super::policy::{self, Text};
use crate::analysis::unnumbered;
use crate::read;
use crate::trace::{Names, Software};
use rusqlite::types::{Value, ValueRef};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Cleaner {
    /// Knows the host and user names.
    pub names: Names,
    anonymize: bool,
    aliases: FxHashMap<String, String>,
    /// The strings that a kept row points to.
    pub strings: BTreeMap<i64, Text>,
    /// By what they were.
    pub removed: BTreeMap<&'static str, usize>,
}

impl Cleaner {
    pub fn new(names: Names, anonymize: bool) -> Self {
        Self { names, anonymize, ..Self::default() }
    }

    pub fn count_removed(&mut self, what: &'static str) {
        *self.removed.entry(what).or_default() += 1;
    }

    pub fn cell(&mut self, cell: ValueRef, column: &str, rule: Option<Text>) -> Value {
        // Copies of different GPUs must stay apart when they are analyzed together.
        if column == "uuid"
            && let ValueRef::Text(uuid) | ValueRef::Blob(uuid) = cell
            && let Some(stand_in) = read::gpu_stand_in(uuid)
        {
            self.count_removed("GPU UUIDs, of which a short checksum stays");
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
                if !bytes.is_empty() {
                    self.count_removed("other text, such as bus addresses and range payloads");
                }
                Value::Text(String::new())
            }
        }
    }

    pub fn rewrite(&mut self, text: &str, rule: Text) -> String {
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
            Text::Message => read::Complaint::in_message(text).map(|kept| kept.message()).unwrap_or_default(),
            Text::Software => {
                let program = text.split(' ').next().and_then(|path| path.rsplit('/').next());
                program.and_then(Software::named_in).map_or("program", Software::mark).to_owned()
            }
            Text::Named(noun) if self.anonymize && !policy::is_well_known(text) && !text.starts_with(['[', '0']) => {
                let alias = format!("{noun}_{}", self.aliases.len() + 1);
                // "frame 12" keeps its number, by which its family is known as the iterations.
                let stem = unnumbered(text);
                format!("{}{}", self.aliases.entry(stem.to_owned()).or_insert(alias), &text[stem.len()..])
            }
            // A mangled name has no word boundaries to find a secret by, so it is checked in its readable form.
            Text::Named(_) if text.starts_with("_Z") => {
                let readable = read::demangle(text);
                let clean = self.names.redact(&readable);
                if clean == readable { text.to_owned() } else { clean }
            }
            Text::Named(_) | Text::Plain => self.names.redact(text),
        }
    }
}

//! Interned names, cleaned on the way in so that no output can carry a control character or a home path.

use super::secrets::Secrets;
use crate::base::words::printable;
use crate::base::{Column, id};
use crate::catalog::shorten;
use rustc_hash::FxHashMap;
use std::sync::Arc;

id! {
    /// A name in a trace's [`Names`]. The default is the name of things that have none.
    Name
}

/// Limit on cost: a name is cut to this many bytes. No useful part of a template kernel's name lies beyond.
const LONGEST_NAME: usize = 4096;

#[derive(Clone, Debug)]
pub struct Names {
    texts: Column<Name, Arc<str>>,
    ids: FxHashMap<Arc<str>, Name>,
    secrets: Secrets,
    /// The aliases that `--anonymize` shows in place of names.
    pub(super) aliases: FxHashMap<Name, String>,
    /// The short names of kernels.
    labels: FxHashMap<Name, String>,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            texts: vec!["(unnamed)".into()].into(),
            ids: FxHashMap::default(),
            secrets: Secrets::default(),
            aliases: FxHashMap::default(),
            labels: FxHashMap::default(),
        }
    }
}

impl Names {
    pub fn intern(&mut self, text: &str) -> Name {
        if let Some(name) = self.ids.get(text) {
            return *name;
        }
        let clean = self.clean(text);
        if clean.is_empty() {
            return Name::default();
        }
        *self.ids.entry(clean.into()).or_insert_with_key(|clean| self.texts.push_and_get_key(clean.clone()))
    }

    pub fn find(&self, text: &str) -> Option<Name> {
        self.ids.get(text).copied()
    }

    pub fn recorded(&self, name: Name) -> &str {
        &self.texts[name]
    }

    pub fn shown(&self, name: Name) -> &str {
        self.aliases.get(&name).map_or(self.recorded(name), String::as_str)
    }

    /// A name as it may be shown, without its signature.
    pub fn short(&self, name: Name) -> String {
        self.aliases.get(&name).or(self.labels.get(&name)).cloned().unwrap_or_else(|| shorten(self.recorded(name)))
    }

    /// Gives each of `kernels` a short name that differs from those of the others.
    pub(super) fn label_kernels(&mut self, kernels: Vec<Name>) {
        let signatures: Vec<&str> = kernels.iter().map(|name| self.recorded(*name)).collect();
        let labels = crate::catalog::tell_apart(&signatures);
        self.labels = kernels.into_iter().zip(labels).collect();
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    /// Every name, as it was recorded.
    pub fn iter(&self) -> impl Iterator<Item = (Name, &str)> {
        self.texts.iter_enumerated().map(|(name, text)| (name, &**text))
    }

    /// Keeps a host name, user name or folder out of every name interned from now on.
    pub fn hide(&mut self, secret: &str) {
        self.secrets.add(secret);
    }

    /// Takes the secrets out of the names that were interned before they were known.
    pub fn clean_again(&mut self) {
        self.texts = self.texts.iter().map(|text| self.clean(text).into()).collect();
    }

    /// Hides all that `other` hides.
    pub fn hide_like(&mut self, other: &Names) {
        self.secrets.add_all(&other.secrets);
    }

    /// `text` as it may be shown.
    pub fn clean(&self, text: &str) -> String {
        printable(self.redact(&text[..text.floor_char_boundary(LONGEST_NAME)]).trim())
    }

    /// `text` without secrets and home folders.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.redact(text)
    }
}

#[cfg(test)]
mod tests {
    use super::Names;

    #[test]
    fn secrets_go_only_as_whole_words() {
        let mut names = Names::default();
        names.hide("ann");
        assert_eq!(names.clean("ann scanned /home/bob/a.png\x1b[0m"), "[private] scanned ~/a.png\u{fffd}[0m");
    }
}

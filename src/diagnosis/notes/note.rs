//! One note of a report.

use crate::causes::{Code, Suspect};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoteKind {
    Warning,
    Suspect,
    RareStall,
    Distortion,
    #[default]
    Observation,
    NotChecked,
    Reading,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    pub kind: NoteKind,
    /// The suspected cause, in a note of the kind `Suspect`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Code>,
    pub text: String,
}

impl Note {
    pub fn new(kind: NoteKind, text: String) -> Self {
        Self { kind, cause: None, text }
    }
}

impl From<Suspect> for Note {
    fn from(Suspect { code, check }: Suspect) -> Self {
        Self { kind: NoteKind::Suspect, cause: Some(code), text: format!("Suspect {code}: {check}") }
    }
}

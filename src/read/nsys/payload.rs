//! The Python stack that nsys attaches to an NVTX mark, as JSON or as bytes.

use crate::read::database::{Database, record};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The NVTX domains of the marks that carry a Python stack: that of samples, then that of CUDA calls.
pub const PYTHON_DOMAINS: [&str; 2] = ["Python Periodic Sampling", "Python Backtrace on CUDA"];
const RUNNING: &str = "Running";

record! {
    SchemaRow {
        domain: "domainId",
        name: "name",
        size: "payloadSize",
    }
}

record! {
    EntryRow {
        domain: "domainId",
        name: "name",
        number: "offset" | "value",
    }
}

#[derive(Deserialize, Serialize)]
pub struct Payload {
    #[serde(rename = "Thread state", default)]
    state: String,
    /// The frames, the innermost first.
    #[serde(rename = "Frames")]
    pub frames: Vec<PayloadFrame>,
}

/// One Python frame. `function` and `file` are ids in `StringIds`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PayloadFrame {
    pub function: i64,
    pub file: i64,
    pub line: i64,
}

impl Payload {
    pub fn is_running(&self) -> bool {
        self.state == RUNNING
    }

    /// JSON that reads as the same payload, and holds no other text.
    pub fn to_json(&self) -> String {
        let state = if self.is_running() { RUNNING } else { "Waiting" };
        serde_json::json!({ "Python": { "Thread state": state, "Frames": self.frames } }).to_string()
    }
}

/// Where the fields lie in a binary payload, as the export's schema tables say.
#[derive(Default)]
pub struct PayloadLayout {
    /// Offsets, and the values of the thread's states, by name.
    numbers: FxHashMap<String, usize>,
    frame_bytes: usize,
}

impl PayloadLayout {
    pub fn read(db: &Database) -> Self {
        let mut layout = Self::default();
        let mut domains = Vec::new();
        let mut sizes = Vec::new();
        db.scan::<SchemaRow>("NVTX_PAYLOAD_SCHEMAS", |row| {
            if PYTHON_DOMAINS.contains(&row.name.text().as_str()) {
                domains.push(row.domain.int());
            }
            sizes.push((row.domain.int(), row.size.id() as usize));
        });
        let of_python = sizes.into_iter().filter(|(domain, _)| domains.contains(domain));
        layout.frame_bytes = of_python.map(|(_, size)| size).max().unwrap_or(0);
        for table in ["NVTX_PAYLOAD_SCHEMA_ENTRIES", "NVTX_PAYLOAD_ENUM_ENTRIES"] {
            db.scan::<EntryRow>(table, |row| {
                if domains.contains(&row.domain.int()) {
                    layout.numbers.insert(row.name.text(), row.number.id() as usize);
                }
            });
        }
        layout
    }

    /// `None` if the row holds no Python stack in either form.
    pub fn payload(&self, json: &[u8], bytes: &[u8]) -> Option<Payload> {
        if json.is_empty() {
            return self.unpack(bytes);
        }
        serde_json::from_slice::<FxHashMap<&str, Payload>>(json).ok()?.into_values().next()
    }

    fn unpack(&self, bytes: &[u8]) -> Option<Payload> {
        let field = |bytes: &[u8], name: &str| {
            Some(i64::from(i32::from_le_bytes(*bytes.get(*self.numbers.get(name)?..)?.first_chunk()?)))
        };
        let is_running = field(bytes, "Thread state")? == *self.numbers.get(RUNNING)? as i64;
        let frames = bytes.get(*self.numbers.get("Frames")?..)?.chunks_exact(self.frame_bytes.max(1)).map(|frame| {
            Some(PayloadFrame {
                function: field(frame, "Function")?,
                file: field(frame, "File")?,
                line: field(frame, "Line")?,
            })
        });
        Some(Payload {
            state: if is_running { RUNNING } else { "" }.to_owned(),
            frames: frames.collect::<Option<_>>()?,
        })
    }
}

/// nsys writes the names of functions and files as HTML.
pub fn unescaped(text: &str) -> String {
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
    entities.into_iter().fold(text.to_owned(), |text, (entity, letter)| text.replace(entity, letter))
}

//! What PyTorch writes beside a collective's kernel, since late 2023.

use super::Args;
use crate::trace::{Message, Pattern, checksum};

/// The bytes of an element, by the start of its type's name.
#[rustfmt::skip]
const ELEMENT_BYTES: [(&str, u64); 13] = [
    ("Float8", 1), ("Float4", 1), ("Float", 4), ("BFloat16", 2), ("Half", 2), ("Double", 8), ("Long", 8), ("Int", 4),
    ("Short", 2), ("Byte", 1), ("Char", 1), ("Bool", 1), ("ComplexFloat", 8),
];

impl Args<'_> {
    /// A process group goes by a number, or by a name that a checksum then stands for.
    fn communicator(&self) -> Option<u64> {
        match self.group.text() {
            "" => None,
            name => Some(name.parse().unwrap_or_else(|_| checksum(name.as_bytes()).into())),
        }
    }

    /// The pattern, communicator and size of a collective kernel. `None` for a kernel that has no such arguments.
    pub fn message(&self) -> Option<Message> {
        if let Some(kept) = &self.kept_message {
            return Some(kept.message());
        }
        let name = Some(self.collective.text()).filter(|name| !name.is_empty())?;
        let pattern = Pattern::named(name);
        let [given, received] =
            [self.elements_in, self.elements_out].map(|count| count.get().unwrap_or(0).max(0) as u64);
        let elements = match pattern {
            Some(Pattern::ReduceScatter) => received,
            Some(Pattern::SendReceive) => given.max(received),
            _ => given,
        };
        let element = ELEMENT_BYTES.into_iter().find(|(name, _)| self.element_type.text().starts_with(name));
        let bytes = elements.saturating_mul(element.map_or(0, |(_, bytes)| bytes));
        Some(Message { pattern, communicator: self.communicator(), ranks: self.group_size.id(), bytes })
    }
}

/// What a scrubbed copy keeps of a collective kernel's arguments.
#[derive(Clone, Default, serde::Deserialize, serde::Serialize)]
#[serde(default)]
pub struct KeptMessage {
    pattern: String,
    communicator: Option<u64>,
    ranks: u32,
    bytes: u64,
}

impl KeptMessage {
    pub fn of(Message { pattern, communicator, ranks, bytes }: Message) -> Self {
        Self { pattern: pattern.unwrap_or_default().label().to_owned(), communicator, ranks, bytes }
    }

    fn message(&self) -> Message {
        let Self { communicator, ranks, bytes, .. } = *self;
        Message { pattern: Pattern::named(&self.pattern), communicator, ranks, bytes }
    }
}

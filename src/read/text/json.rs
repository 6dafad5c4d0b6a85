//! Hands a JSON text to the format that knows it, as a stream.

use super::decode::{decode, lines};
use crate::read::format::{FORMATS, Part, Reader};
use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::IgnoredAny;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

/// Enough for a format to find its first record.
const HEAD_BYTES: u64 = 8192;

/// `None` for a text that is not JSON.
pub fn read(file: &Path) -> Result<Option<Part>> {
    let mut head = Vec::new();
    File::open(file)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    let head = decode(&head);
    let is_bare = head.trim_start().starts_with(['{', '[']);
    let mut known = Vec::new();
    for (place, format) in FORMATS.iter().enumerate() {
        let Reader::Json { written_by, recognises, read } = format.reader else { continue };
        known.push(written_by);
        if recognises(&head) {
            let mut part = Part::new(place);
            if is_bare {
                read(&mut stream(file)?, &mut part.events)?;
            } else {
                read(&mut unquoted(file)?, &mut part.events)?;
            }
            return Ok(Some(part));
        }
    }
    if head.trim_start().starts_with('{') && head.contains("\"verdict\"") {
        bail!("is a trace-lens report, not a trace. `trace-lens compare` reads those");
    }
    if is_bare && serde_json::from_reader::<_, IgnoredAny>(stream(file)?).is_ok() {
        bail!("is JSON, but not the output of {}, and trace-lens reads no other JSON", known.join(" or "));
    }
    Ok(None)
}

fn stream(file: &Path) -> Result<impl BufRead> {
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().build(File::open(file)?)))
}

/// JSON in a forum post, less its quote marks.
fn unquoted(file: &Path) -> Result<impl BufRead> {
    Ok(Cursor::new(lines(&decode(&std::fs::read(file)?)).join("\n")))
}

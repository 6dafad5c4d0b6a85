//! From bytes as people save them to lines.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use std::borrow::Cow;

fn encoding(bytes: &[u8]) -> &'static Encoding {
    let zeros = |from: usize| bytes.iter().take(64).skip(from).step_by(2).filter(|byte| **byte == 0).count();
    let most = bytes.len().min(64) / 4;
    match Encoding::for_bom(bytes) {
        Some((encoding, _)) => encoding,
        None if zeros(1) > most && zeros(0) == 0 => UTF_16LE,
        None if zeros(0) > most && zeros(1) == 0 => UTF_16BE,
        // A file cut off inside a character is still UTF-8.
        None if str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some()) => WINDOWS_1252,
        None => UTF_8,
    }
}

pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding(bytes).decode(bytes).0
}

pub fn is_text(head: &[u8]) -> bool {
    let text = decode(head);
    text.chars().filter(|c| c.is_control() && !"\t\n\r\x1b\x0c\x08".contains(*c)).count() * 20 <= text.len()
}

/// The lines of a text with any line ending, less terminal colours and a forum's quote marks.
pub fn lines(text: &str) -> Vec<Cow<'_, str>> {
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    lines
        .map(unquoted)
        .map(|line| if line.contains(['\x1b', '\u{a0}']) { plain(line).into() } else { line.into() })
        .collect()
}

fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.trim_start().strip_prefix('>') {
        line = rest;
    }
    // A launcher such as ROS's puts `[node-1] ` before each line.
    let is_node = |name: &str| {
        !name.contains(' ') && name.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u16>().is_ok())
    };
    let line = line
        .strip_prefix('[')
        .and_then(|rest| rest.split_once("] "))
        .filter(|(name, _)| is_node(name))
        .map_or(line, |(_, rest)| rest);
    line.trim_start_matches('\u{feff}').trim_end_matches([' ', '\x1a'])
}

fn plain(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| {
        let command = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        command.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(command)
    });
    std::iter::once(first).chain(rest).collect::<String>().replace('\u{a0}', " ")
}

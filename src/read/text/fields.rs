//! Splits a line of CSV. Pasted tables sit among other lines, so each line is split on its own.

use csv_core::{Reader, ReaderBuilder};
use std::cell::RefCell;
use std::collections::BTreeMap;

thread_local! {
    /// One CSV reader for each separator. Building a reader takes a hundred times as long as reading a line with it.
    static READERS: RefCell<BTreeMap<char, Reader>> = RefCell::default();
}

/// The separator of a CSV header. Titles may hold commas, so any other separator goes first.
pub fn separator_of(header: &str) -> char {
    [';', '\t', '|'].into_iter().find(|separator| header.contains(*separator)).unwrap_or(',')
}

/// The trimmed fields of a line. A space as separator stands for any run of blanks.
pub fn fields(line: &str, separator: char) -> Vec<String> {
    if separator == ' ' {
        return split(&line.split_whitespace().collect::<Vec<_>>().join(" "), separator);
    }
    split(&without_leading_blanks(line, separator), separator)
}

/// Strips the blanks that people type after a separator, since a quote opens a field only as its first character.
fn without_leading_blanks(line: &str, separator: char) -> String {
    let mut kept = String::with_capacity(line.len());
    let mut is_quoted = false;
    for letter in line.chars() {
        if letter == '"' {
            is_quoted = !is_quoted;
        }
        let starts_field = !is_quoted && (kept.is_empty() || kept.ends_with(separator));
        if !(starts_field && letter.is_whitespace() && letter != separator) {
            kept.push(letter);
        }
    }
    kept
}

fn split(line: &str, separator: char) -> Vec<String> {
    let mut bytes = vec![0; line.len() + 1];
    let mut ends = vec![0; line.matches(separator).count() + 2];
    let count = READERS.with_borrow_mut(|readers| {
        let new_reader = || ReaderBuilder::new().delimiter(separator as u8).build();
        let reader = readers.entry(separator).or_insert_with(new_reader);
        reader.reset();
        let (_, _, written, ended) = reader.read_record(line.as_bytes(), &mut bytes, &mut ends);
        // Empty input tells the reader that the line is over.
        let (.., last) = reader.read_record(&[], &mut bytes[written..], &mut ends[ended..]);
        ended + last
    });
    let mut fields = Vec::new();
    let mut start = 0;
    for &end in &ends[..count.max(1)] {
        fields.push(String::from_utf8_lossy(&bytes[start..end]).trim().to_owned());
        start = end;
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::fields;

    #[test]
    fn quotes_and_blanks_are_taken_off() {
        assert_eq!(fields(r#"a, "b, ""c""" ,,1 "#, ','), ["a", r#"b, "c""#, "", "1"]);
        assert_eq!(fields(" a \t\"b c\"  2", ' '), ["a", "b c", "2"]);
        assert_eq!(fields("1,   \"b, c\",\t\"\"", ','), ["1", "b, c", ""]);
        assert_eq!(fields("", ';'), [""]);
    }
}

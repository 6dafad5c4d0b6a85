//! Hides URLs, logins, and e-mail and IP addresses.

use super::{HIDDEN, pattern, unclosed};
use crate::trace::checksum;
use regex::{Captures, Regex};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

/// Endings that mark a source location, not an e-mail address. OpenACC and some frameworks label a range
/// `loop@solver.cpp:12`.
const SOURCE_EXTENSIONS: [&str; 11] = ["cc", "cpp", "cxx", "cu", "cuh", "hpp", "ftn", "for", "py", "rs", "so"];

static AFTER_SCHEME: LazyLock<Regex> = LazyLock::new(|| pattern("://([^ ]*)"));

/// Matches `user:password@host` with or without the user, scp's `user@host:/folder`, or an e-mail address. Group 1 is
/// an e-mail address's top-level domain.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    let letter = "[^[:space:][:punct:]]";
    let name = format!("{letter}(?:{letter}|[_.+%-])*");
    let host = r"(?:[0-9]*[[:alpha:]/]|[0-9]+\.[0-9]+\.)[[:word:]./-]*|\[[[:xdigit:]:]+\]";
    let with_password = format!(r"(?:{name}|^|[[:space:]=]):[^:[:space:]][^[:space:]]*@(?:{host})");
    let with_folder = format!("{name}@(?:{host}):[/~][^[:space:]]*");
    let mail = format!(r"{name}(?:@|%40)(?:(?:{letter}|-)+\.)+([[:alpha:]]{{2,}})(?-u:\b)");
    pattern(&format!("{with_password}|{with_folder}|{mail}"))
});

/// Matches four or more dotted numbers (group 2) with what precedes them (group 1), or a cloud's host name such as
/// `ip-10-0-0-5`.
static DOTTED_NUMBERS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(\.so\.|^|[^0-9])([0-9]+(?:\.[0-9]+){3,})|(?-u:\b)(?:ip|ec2)(?:-[0-9]{1,3}){4}"));

/// Matches what may be a global, private or link-local IPv6 address. Other prefixes are left out, because `c10::add` is
/// a valid address too.
static HEX_GROUPS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i-u)\b(?:[23][0-9a-f]{3}|f[cd][0-9a-f]{2}|fe80)(?::[0-9a-f]{0,4}){1,7}[0-9a-f]\b"));

/// `text` with its addresses and logins hidden. A URL keeps only its scheme.
pub fn without(text: &str) -> String {
    let mut text = text.to_owned();
    // Each regex runs only on a text that has one of its rule's characters, which most names lack.
    let rules: [(&[char], &LazyLock<Regex>, Replacement); 4] = [
        (&['/'], &AFTER_SCHEME, url),
        (&['@', '%'], &LOGIN, login),
        (&['.', '-'], &DOTTED_NUMBERS, ipv4),
        (&[':'], &HEX_GROUPS, ipv6),
    ];
    for (signs, regex, replacement) in rules {
        if text.contains(signs) {
            text = regex.replace_all(&text, replacement).into_owned();
        }
    }
    text
}

type Replacement = fn(&Captures) -> String;

fn url(groups: &Captures) -> String {
    let closing = &groups[1][unclosed(&groups[1]).len()..];
    format!("://{HIDDEN}{closing}")
}

/// The replacement for a login. A label such as `encoder:attn@fp16` looks like one, so two letters from a checksum keep
/// such labels apart.
fn login(groups: &Captures) -> String {
    if groups.get(1).is_some_and(|ending| SOURCE_EXTENSIONS.contains(&ending.as_str())) {
        return groups[0].to_owned();
    }
    let login = groups[0].trim_start_matches(|c: char| c.is_whitespace() || c == '=');
    let before = &groups[0][..groups[0].len() - login.len()];
    let [first, second, ..] = checksum(login.as_bytes()).to_le_bytes().map(|byte| char::from(b'a' + byte % 26));
    format!("{before}{HIDDEN}-{first}{second}")
}

fn ipv4(groups: &Captures) -> String {
    let (Some(before), Some(numbers)) = (groups.get(1), groups.get(2)) else { return HIDDEN.to_owned() };
    let before = before.as_str();
    let octets: Option<Vec<u8>> = numbers.as_str().split('.').map(|number| number.parse().ok()).collect();
    let Some(address) = octets.and_then(|octets| <[u8; 4]>::try_from(octets).ok()).map(Ipv4Addr::from) else {
        return groups[0].to_owned();
    };
    // Numbers that directly follow a name are mostly a library's version or a module's path.
    let goes_on_from_a_name = before.ends_with(|c: char| c.is_alphanumeric() || c == '.');
    if !goes_on_from_a_name || address.is_private() && before != ".so." {
        format!("{before}{HIDDEN}")
    } else {
        groups[0].to_owned()
    }
}

fn ipv6(groups: &Captures) -> String {
    if groups[0].parse::<Ipv6Addr>().is_ok() { HIDDEN.to_owned() } else { groups[0].to_owned() }
}

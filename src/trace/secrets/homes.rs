//! Hides folders that are named after their users.

use super::pattern;
use regex::Regex;
use std::sync::LazyLock;

/// Matches the names of the folder that holds all home folders.
const HOMES: &str = "(?i-u:homes?|homedirs?|nethome|users)";
/// Matches shared folders whose subfolders are mostly named after users. Those subfolders are hidden, but are too often
/// named after something else to be taken for a user's name.
const SHARED: &str = "(?:(?i-u:user)|media|scratch)";
/// Matches one character of a path.
const IN_PATH: &str = r#"[^[:space:]"'`()\[\]<>,;:=]"#;
/// Matches one character of a folder's name.
const IN_NAME: &str = r#"[^[:space:]"'`()\[\]<>,;:=/\\]"#;
const SEPARATOR: &str = r"[/\\]";

/// A regex for the text from the separator before one of `homes` to the end of a user's folder inside it. Large
/// clusters sort their users into folders by number or by initial.
fn user_folder(homes: &str) -> String {
    let initials: Vec<String> = ('a'..='z').map(|letter| format!("{letter}{SEPARATOR}{letter}")).collect();
    let start = format!("[0-9]+{SEPARATOR}+{IN_NAME}|{}|{IN_NAME}", initials.join("|"));
    format!("{SEPARATOR}{homes}[0-9]*{SEPARATOR}+(?:{start}){IN_NAME}*")
}

static IN_A_HOME: LazyLock<Regex> = LazyLock::new(|| pattern(&user_folder(HOMES)));

/// Matches a path up to the end of the last user's folder in it.
static UP_TO_A_USER: LazyLock<Regex> = LazyLock::new(|| {
    let folder = user_folder(&format!("(?:{HOMES}|{SHARED})"));
    pattern(&format!(r"(?:[/\\~]{IN_PATH}*?)??{folder}(?:{IN_PATH}*?{folder})*"))
});

/// Matches `/root/`, or the shell's `~ann/`.
static SHORT_FORM: LazyLock<Regex> = LazyLock::new(|| pattern("/root/|(^| )~[^ /]+/"));

/// The user whose home folder a text mentions.
pub fn user_in(text: &str) -> Option<&str> {
    IN_A_HOME.find(text)?.as_str().rsplit(['/', '\\']).next()
}

/// `text` with each path into a home folder shortened to begin with `~`.
pub fn without(text: String) -> String {
    if !text.contains(['/', '\\']) {
        return text;
    }
    SHORT_FORM.replace_all(&UP_TO_A_USER.replace_all(&text, "~"), "${1}~/").into_owned()
}

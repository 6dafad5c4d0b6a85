//! The template engine, which escapes every value for the kind of file that it goes into.

use crate::trace::words;
use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Value};

macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../templates/", $name)))),*] };
}

pub fn render(template: &str, context: &impl serde::Serialize) -> Result<String> {
    let mut engine = Environment::new();
    for (name, source) in templates!(
        "page.html",
        "parts.html",
        "ranks.html",
        "report.html",
        "compare.html",
        "post.md",
        "compare.md",
        "causes.md"
    ) {
        engine.add_template(name, source)?;
    }
    engine.set_auto_escape_callback(|name| if name.ends_with(".html") { AutoEscape::Html } else { AutoEscape::None });
    if template.ends_with(".md") {
        engine.set_formatter(|out, _, value| {
            let text = value.to_string();
            Ok(out.write_str(&if value.is_safe() { text } else { escape_markdown(&text) })?)
        });
    }
    engine.add_filter("time", |seconds: Option<f64>| seconds.map_or("–".to_owned(), words::time_s));
    engine.add_filter("percent", |share: Option<f64>| share.map_or("–".to_owned(), words::percent));
    engine.add_filter("tflops", |rate: Option<f64>| rate.map_or("–".to_owned(), words::tflops));
    engine.add_filter("number", words::number);
    engine.add_filter("cut", |text: &str, most: usize| words::cut(text, most));
    Ok(engine.get_template(template)?.render(Value::from(Serde(context)))?.trim().to_owned() + "\n")
}

/// Makes GitHub and Discourse show `text` as it is: no markup, link, mention, issue reference or emoji.
fn escape_markdown(text: &str) -> String {
    const BREAK: char = '\u{200b}';
    let (chars, mut escaped): (Vec<char>, String) = (crate::trace::printable(text).chars().collect(), String::new());
    for (at, &c) in chars.iter().enumerate() {
        let (before, after) =
            (at.checked_sub(1).map_or(' ', |at| chars[at]), chars.get(at + 1).copied().unwrap_or(' '));
        match c {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '_' if before.is_alphanumeric() && after.is_alphanumeric() => escaped.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', c]),
            '-' if before == '-' || after == '-' => escaped.extend(['\\', c]),
            '#' | '+' | '-' | '=' if at == 0 && !after.is_alphanumeric() => escaped.extend(['\\', c]),
            '@' | '#' if after.is_alphanumeric() => escaped.extend([c, BREAK]),
            ':' if after == '/' || !before.is_alphanumeric() && before != ':' && after.is_alphanumeric() => {
                escaped.extend([c, BREAK])
            }
            '/' if after == '/' => escaped.extend([c, BREAK]),
            '.' if chars[..at].ends_with(&['w'; 3]) || is_linked_ending(&chars[at + 1..]) => escaped.extend([BREAK, c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// Forums make a link of a bare name that ends in a common top-level domain.
fn is_linked_ending(after_dot: &[char]) -> bool {
    let word: String = after_dot.iter().take_while(|c| c.is_alphanumeric()).collect();
    "com net org io onion co tv ru cn us uk me de fr fi gov".split(' ').any(|domain| word.eq_ignore_ascii_case(domain))
}

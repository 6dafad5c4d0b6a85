//! Hides passwords, tokens and keys, which are known by the word before them or by their own form.

use super::{HIDDEN, pattern, unclosed};
use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// Matches the words that name a credential.
const KEY: &str = "(?i-u:token|secret|pass[-_]?(?:word|wd|phrase)|pwd|(?:api|access|secret|private|account)[-_]?key\
                   |credential|authorization|cookie)";

/// Matches the text that leads up to a credential, from its name on. Before a colon or in a flag, the name must end
/// with a word of `KEY`, because `tokenizer` and `tokens` begin ordinary labels.
static LEAD_IN: LazyLock<Regex> = LazyLock::new(|| {
    let assigned = format!(r#"(?:{KEY}[[:word:]-]*|_pass|PASS)["']*[[:space:]]*=+"#);
    let labelled = format!(r#"{KEY}["']*[[:space:]]*:+"#);
    let flag = format!(r"(?-u:\B)-[[:word:]-]*{KEY} -?");
    let scheme = "(?i-u:bearer|basic|token) +";
    pattern(&format!(r"(?:{assigned}|{labelled}|{flag})[[:space:]]*(?:{scheme})?|(?i-u:\bbearer) +"))
});

/// Matches a value in quotes, which may never close, or else a value up to the next blank.
static VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(?:"((?:\\.|[^"])*)|'((?:\\.|[^'])*)|([^[:space:]]+))"#));

/// Matches a short number. After "token" that is a setting, as in `max_tokens=512`, and no credential.
static COUNT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^["']?-?[0-9.]{1,8}(?:$|[[:space:],;>)\]}"'])"#));

/// Credentials that need no name: a JSON Web Token, a private key, and the tokens of Hugging Face, GitHub, GitLab,
/// OpenAI, Stripe, NGC, AWS, Google, Slack, PyPI, npm, Docker and Weights & Biases.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let web_token = r"eyJ[[:word:]-]{8,}\.[[:word:]-]+(?:\.[[:word:]-]*)*";
    let private_key = r"-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*)";
    // Identifiers can have these prefixes too, but not so long a run of letters and digits.
    let with_a_long_run = "(?:hf_|gh[pousr]_|github_pat_|sk-|[sr]k_live_|A[KS]IA|pypi-|npm_|wandb_v1_)\
                           [[:word:]-]*[[:alnum:]]{16}[[:word:]-]*";
    let unmistakable = r"(?:glpat-|nvapi-|AIza|ya29\.|xox[a-z]-|xapp-[0-9]|dckr_pat_)[[:word:]-]{10,}";
    pattern(&format!("(^|[^[:alnum:]])(?:{web_token}|{with_a_long_run}|{unmistakable}|{private_key})"))
});

/// `text` with its credentials hidden.
pub fn without(text: &str) -> String {
    let text = TOKEN.replace_all(text, format!("${{1}}{HIDDEN}"));
    let mut result = String::with_capacity(text.len());
    let mut rest: &str = &text;
    while let Some(lead_in) = LEAD_IN.find(rest) {
        result.push_str(&rest[..lead_in.end()]);
        rest = &rest[lead_in.end()..];
        if let Some(value) = credential_after(lead_in.as_str(), rest) {
            result.extend([&rest[..value.start], HIDDEN]);
            rest = &rest[value.end..];
        }
    }
    result + rest
}

/// Where in `rest` the credential stands that `lead_in` names.
fn credential_after(lead_in: &str, rest: &str) -> Option<Range<usize>> {
    // No value follows a comparison, a C++ scope, or a flag that is followed by another flag.
    let has_no_value = ["==", "::", " -"].iter().any(|ending| lead_in.trim_end().ends_with(ending));
    let counts_tokens = lead_in.to_ascii_lowercase().contains("token") && COUNT.is_match(rest);
    if has_no_value || counts_tokens {
        return None;
    }
    let groups = VALUE.captures(rest)?;
    let value = match groups.get(1).or(groups.get(2)) {
        Some(quoted) => quoted.range(),
        None => 0..unclosed(&groups[3]).len(),
    };
    if value.is_empty() { None } else { Some(value) }
}

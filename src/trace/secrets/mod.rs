//! Takes what is private out of a name: known host and user names, home folders, addresses and credentials.
//! `docs/privacy.md` lists exactly what goes.

mod addresses;
mod credentials;
mod homes;

pub use homes::user_in;

use regex::Regex;

const HIDDEN: &str = "[private]";
/// A host or user name of fewer bytes than this is not hidden, since it would match ordinary words. A guess.
const MIN_BYTES: usize = 3;
/// Host and user names that are never hidden: they give nothing away, and a range may well use them.
const HARMLESS: [&str; 3] = ["root", "local", "localhost"];
/// Product names that many boards have for a user or a host. As secrets they match only in their exact case, because
/// NVIDIA's own names hold them in capitals.
#[rustfmt::skip]
const PRODUCT_NAMES: [&str; 14] = [
    "nvidia", "cuda", "gpu", "cpu", "nccl", "jetson", "tegra", "nano", "xavier", "orin", "thor", "tesla", "tensorrt", "python",
];

/// The host names, user names and folders that a trace gives away, the longest first.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Adds a secret. A host's name is hidden both with its domain and without.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim().trim_end_matches('/');
        let is_named = !secret.contains('/') && secret.contains(char::is_alphabetic);
        let short = secret.split_once('.').filter(|_| is_named).map(|(short, _)| short);
        for secret in [secret].into_iter().chain(short) {
            if secret.len() >= MIN_BYTES && !is_among(secret, &HARMLESS) && !self.0.iter().any(|known| known == secret)
            {
                self.0.push(secret.to_owned());
            }
        }
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    pub fn add_all(&mut self, other: &Secrets) {
        for secret in &other.0 {
            self.add(secret);
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let text = credentials::without(&addresses::without(text));
        // A known folder is hidden whole. Any other home folder keeps the part of the path after its user.
        let (folders, names): (Vec<&String>, Vec<&String>) = self.0.iter().partition(|secret| secret.starts_with('/'));
        let text = folders.into_iter().fold(text, |text, folder| without_word(text, folder));
        names.into_iter().fold(homes::without(text), |text, name| without_word(text, name))
    }
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are constants")
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// `text` in lower case, with byte offsets unchanged: a character whose length would change stays as it is.
fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars()
        .map(|c| c.to_lowercase().next().filter(|lower| lower.len_utf8() == c.len_utf8()).unwrap_or(c))
        .collect()
}

/// `text` with `word` hidden wherever it is a whole word.
fn without_word(text: String, word: &str) -> String {
    let (searched, word) =
        if is_among(word, &PRODUCT_NAMES) { (text.clone(), word.to_owned()) } else { (folded(&text), folded(word)) };
    if !searched.contains(&word) {
        return text;
    }
    let mut result = String::new();
    let mut done = 0;
    for (at, _) in searched.match_indices(&word) {
        let joined_before = !word.starts_with('/') && text[..at].ends_with(char::is_alphanumeric);
        let is_in_marker = text[..at].ends_with('[') && text[at - 1..].starts_with(HIDDEN);
        if !joined_before && !is_in_marker && !text[at + word.len()..].starts_with(char::is_alphanumeric) {
            result = result + &text[done..at] + HIDDEN;
            done = at + word.len();
        }
    }
    result + &text[done..]
}

/// A word without the brackets and quotes that close around it.
fn unclosed(word: &str) -> &str {
    if word.starts_with(HIDDEN) && !word[HIDDEN.len()..].contains(char::is_alphanumeric) {
        return HIDDEN;
    }
    word.trim_end_matches([')', ']', '}', '>', '"', '\'', '`', ','])
}

#[cfg(test)]
mod tests {
    use super::Secrets;
    use std::collections::BTreeSet;

    fn redacted(text: &str) -> String {
        let mut secrets = Secrets::default();
        for secret in ["ann", "Rig7.lab.example", "nvidia", "root", "10.0.0.5", "éva"] {
            secrets.add(secret);
        }
        let once = secrets.redact(text);
        assert_eq!(secrets.redact(&once), once);
        once
    }

    #[test]
    fn what_is_private_goes() {
        for (name, shown) in [
            ("ann scanned /home/bob/a.png", "[private] scanned ~/a.png"),
            (
                "ANN on rig7, Ann_2 on RIG7.LAB.EXAMPLE, ÉVA",
                "[private] on [private], [private]_2 on [private], [private]",
            ),
            ("read rtsp://admin:pw@10.0.0.5/cam?token=x now", "read rtsp://[private] now"),
            ("open(\"http://box.lan/a\")", "open(\"http://[private]\")"),
            ("HF_TOKEN=hf_abc /root/a ~bob/b /media/bob/c", "HF_TOKEN=[private] ~/a ~/b ~/c"),
            ("/home2/x/a /mnt/nfs/home/x/b /global/homes/x/xi/c /home1/0123/x", "~/a ~/b ~/c ~"),
            ("C:\\Users\\Bob\\a /nethome/bob /scratch/bob/d", "C:~\\a ~ ~/d"),
            ("TOKEN = x then", "TOKEN = [private] then"),
            ("TOKEN=\"a b\" then secret='c \\' d'", "TOKEN=\"[private]\" then secret='[private]'"),
            (
                "run --password x --api-key $y --token=z -v",
                "run --password [private] --api-key [private] --token=[private] -v",
            ),
            ("Authorization: Bearer x, next", "Authorization: Bearer [private], next"),
            ("Authorization: Basic eDp5", "Authorization: Basic [private]"),
            ("{\"apiKey\": \"a b\", password: 1234}", "{\"apiKey\": \"[private]\", password: [private]}"),
            ("login(hf_abcdefghijklmnopqrstuvw12)", "login([private])"),
            ("max_tokens=512,pwd=x y", "max_tokens=512,pwd=[private] y"),
            ("Server=db;Pwd=x1", "Server=db;Pwd=[private]"),
            ("from 192.168.1.20:554, cam_10.1.2.3.", "from [private]:554, cam_[private]."),
            ("[2001:db8::7]:80 fe80::1%eth0 fd12:3:4:5:6:7:8:9", "[[private]]:80 [private]%eth0 [private]"),
            ("node.10.1.2.3 ip-10-1-2-3 192.168.001.020", "node.[private] [private] [private]"),
            ("db_pass=x PASS=y pass=forward", "db_pass=[private] PASS=[private] pass=forward"),
            ("jwt eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.a-b_c d", "jwt [private] d"),
            ("a_ghs_abcdefghijklmnop1234 xoxb-1234-5678-abcd", "a_[private] [private]"),
            ("key AIzaSyA-1234_abcd-5678_efgh", "key [private]"),
            ("k -----BEGIN RSA PRIVATE KEY-----\nMII", "k [private]"),
            ("/home/a/users/b/c /home/user/d", "~/c ~/d"),
            ("a=1,passwd=\"never closed", "a=1,passwd=\"[private]"),
        ] {
            assert_eq!(redacted(name), shown);
        }
    }

    #[test]
    fn logins_and_mail_addresses_go_and_stay_apart() {
        let logins = [
            "bob.b+x@mail.example.org",
            "éric@münchen.de",
            "bob%40corp.com",
            "admin:p@ss@cam7",
            "bob:x@10.1.2.3",
            ":pw@3host",
            "admin:pw@/var/run",
            "admin:pw@[fe80::1]",
            "bob@box:/data/a",
            "encoder:attn@fp16",
            "decoder:attn@fp16",
        ];
        let shown: BTreeSet<String> = logins.iter().map(|login| redacted(&format!("to {login} now"))).collect();
        assert_eq!(shown.len(), logins.len());
        for text in shown {
            assert_eq!((&text[..13], &text[15..]), ("to [private]-", " now"));
        }
    }

    #[test]
    fn the_rest_stays() {
        for name in [
            "/model.10/attn/MatMul max_tokens=512 ~Engine()",
            "NVIDIA H200 root scanner 10 frames",
            "Token::operator=(Token const&) Secret::load if token == end",
            "next token sampled, tokenizer: encode, token: 12, --max-tokens 512",
            "mAP@0.5 conv@224 stage:conv@224 aten::mm@forward loop@solver.cpp:12 memcpy@GLIBC_2.14",
            "libcublas.so.10.2.1.243 features.1.0.2.1 2025.3.1.90 1.2.3.4.5 c10::add 2024:12:30 12:30:45",
            "run --token --verbose",
            "sk-learn hf_model_forward_with_a_long_name /homework/a",
        ] {
            assert_eq!(redacted(name), name);
        }
    }
}

//! Takes what is private out of a name: known host and user names, home folders, addresses and credentials.

const HIDDEN: &str = "[private]";
/// Folders whose subfolders are named after users.
const HOMES: [&str; 6] = ["/home/", "/Users/", "/users/", "\\Users\\", "/media/", "/homes/"];
const CREDENTIALS: [&str; 7] = ["token", "secret", "password", "passwd", "apikey", "api_key", "access_key"];

pub fn redact(text: &str, secrets: &[String]) -> String {
    let mut text = text.to_owned();
    for secret in secrets {
        if text.contains(secret.as_str()) {
            text = without_word(&text, secret);
        }
    }
    if !text.contains(['/', '\\', '=']) {
        return text;
    }
    without_homes(text).split(' ').map(without_credentials).collect::<Vec<_>>().join(" ")
}

fn without_word(text: &str, word: &str) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        let joined_before = !word.starts_with('/') && text[..at].ends_with(char::is_alphanumeric);
        if !joined_before && !text[at + word.len()..].starts_with(char::is_alphanumeric) {
            result = result + &text[done..at] + HIDDEN;
            done = at + word.len();
        }
    }
    result + &text[done..]
}

fn without_homes(mut text: String) -> String {
    for home in HOMES {
        while let Some(at) = text.find(home) {
            let user = at + home.len();
            let end = text[user..].find(['/', '\\', ' ', '"', '\'', ')']).map_or(text.len(), |length| user + length);
            text.replace_range(at..end, "~");
        }
    }
    text.replace("/root/", "~/")
}

fn without_credentials(word: &str) -> String {
    // `max_tokens=512` is a setting.
    let is_secret = |(key, value): &(&str, &str)| {
        CREDENTIALS.iter().any(|name| key.to_lowercase().contains(name))
            && value.starts_with(char::is_alphanumeric)
            && (!key.to_lowercase().contains("token") || value.len() > 8 || value.starts_with(char::is_alphabetic))
    };
    match (word.split_once("://"), word.split_once('=').filter(is_secret), word.split_once('/')) {
        (_, Some((key, _)), _) if !key.contains("://") => format!("{key}={HIDDEN}"),
        (Some((scheme, rest)), ..) => {
            let address = rest.trim_end_matches([')', ']', '>', '"', '\'', '`', ',']);
            format!("{scheme}://{HIDDEN}{}", &rest[address.len()..])
        }
        (.., Some((user, path))) if user.starts_with('~') => format!("~/{path}"),
        _ => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_private_goes_and_the_rest_stays() {
        for (name, shown) in [
            ("ann scanned /home/bob/a.png", "[private] scanned ~/a.png"),
            ("read rtsp://admin:pw@10.0.0.5/cam?token=x now", "read rtsp://[private] now"),
            ("open(\"http://box.lan/a\")", "open(\"http://[private]\")"),
            ("HF_TOKEN=hf_abc /root/a ~bob/b /media/bob/c", "HF_TOKEN=[private] ~/a ~/b ~/c"),
            ("/model.10/attn/MatMul max_tokens=512 ~Engine()", "/model.10/attn/MatMul max_tokens=512 ~Engine()"),
        ] {
            assert_eq!(super::redact(name, &["ann".to_owned()]), shown);
        }
    }
}

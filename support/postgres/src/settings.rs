//! Server settings given in `jdbc_url_params`.

use tidemark_net::jdbc::{self, Params};
use tidemark_protocol::Result;

/// Takes `options` and `currentSchema` out of the parameters, as settings in the order in which to apply
/// them.
pub(crate) fn take(params: &mut Params) -> Result<Vec<(String, String)>> {
    let mut settings = parse(&params.take("options").unwrap_or_default()).ok_or_else(|| {
        jdbc::invalid(
            "options",
            r"settings like `-c name=value -c name=value`, with `\ ` for a space in a value",
        )
    })?;
    if settings.iter().any(|(name, _)| name == "client_encoding") {
        settings.retain(|(name, _)| name != "client_encoding");
        log::warn!("jdbc_url_params: client_encoding has no effect, since records are always UTF-8.");
    }
    if let Some(path) = params.take("currentSchema") {
        settings.push(("search_path".into(), path));
    }
    Ok(settings)
}

/// Reads `-c name=value` and `--name=value`, as the server would at startup.
fn parse(options: &str) -> Option<Vec<(String, String)>> {
    let mut settings = Vec::new();
    let mut words = words(options).into_iter();
    while let Some(word) = words.next() {
        let setting = match word.strip_prefix("-c").or_else(|| word.strip_prefix("--"))? {
            "" => words.next()?,
            attached => attached.to_owned(),
        };
        let (name, value) = setting.split_once('=').filter(|(name, _)| !name.is_empty())?;
        settings.push((name.replace('-', "_").to_ascii_lowercase(), value.to_owned()));
    }
    Some(settings)
}

/// Splits at white space. A backslash escapes the next character.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_an_option_is_read() {
        let settings = parse(r" -c work_mem=1GB  -cApp.x=a\ b\\=c --lock-timeout=").unwrap();
        let expected = [("work_mem", "1GB"), ("app.x", r"a b\=c"), ("lock_timeout", "")];
        assert_eq!(
            settings,
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
    }

    #[test]
    fn a_malformed_option_is_refused() {
        for options in ["-c", "-c work_mem", "work_mem=1GB", "-c a=b c", "-c =1"] {
            assert_eq!(parse(options), None, "{options}");
        }
    }
}

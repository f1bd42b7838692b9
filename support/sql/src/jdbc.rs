//! The `jdbc_url_params` setting. Its values may be secrets, so no message here repeats one.

use std::time::Duration;

use tidemark_protocol::{Error, Result};

/// The parameters that a connector has not yet taken.
pub struct Params(Vec<(String, String)>);

impl Params {
    /// Reads URL-encoded `key=value` pairs joined by `&`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut pairs = Vec::new();
        let pieces = text
            .trim_start_matches('?')
            .split('&')
            .map(str::trim)
            .filter(|piece| !piece.is_empty());
        for (index, piece) in pieces.enumerate() {
            match form_urlencoded::parse(piece.as_bytes()).next() {
                // JDBC drivers take a bare `ssl` as true.
                Some((key, value)) if is_key(key.trim()) && (piece.contains('=') || key == "ssl") => {
                    pairs.push((key.trim().to_owned(), value.into_owned()));
                }
                _ => {
                    return Err(Error::config(format!(
                        "jdbc_url_params: entry {} is not of the form key=value. Join the pairs with &, and \
                         write an & inside a value as %26.",
                        index + 1
                    )));
                }
            }
        }
        Ok(Self(pairs))
    }

    /// Removes a key, whatever its case, and returns the last value given for it.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0
            .extract_if(.., |(name, _)| name.eq_ignore_ascii_case(key))
            .last()
            .map(|(_, value)| value)
    }

    /// Takes `true` or `false`. An empty value is true.
    pub fn take_flag(&mut self, key: &str) -> Result<Option<bool>> {
        let parse = |value: String| match value.to_ascii_lowercase().as_str() {
            "" | "true" => Ok(true),
            "false" => Ok(false),
            _ => Err(invalid(key, "true or false")),
        };
        self.take(key).map(parse).transpose()
    }

    /// Takes a number of seconds.
    pub fn take_seconds(&mut self, key: &str) -> Result<Option<Duration>> {
        let parse = |value: String| Duration::try_from_secs_f32(value.trim().parse().ok()?).ok();
        // Longer waits are clamped, since adding one to the clock could overflow.
        let longest = Duration::from_secs(u32::MAX.into());
        match self.take(key).map(parse) {
            Some(None) => Err(invalid(key, "a number of seconds, or 0 for no limit")),
            seconds => Ok(seconds.flatten().map(|seconds| seconds.min(longest))),
        }
    }

    /// Takes a number of milliseconds.
    pub fn take_millis(&mut self, key: &str) -> Result<Option<Duration>> {
        let parse = |value: String| {
            value
                .trim()
                .parse::<u32>()
                .map_err(|_| invalid(key, "a number of milliseconds, or 0 for no limit"))
        };
        Ok(self
            .take(key)
            .map(parse)
            .transpose()?
            .map(|millis| Duration::from_millis(millis.into())))
    }

    /// Logs the keys that nothing took.
    pub fn finish(self) {
        for (key, _) in self.0 {
            log::warn!("jdbc_url_params: {key} has no effect in this connector.");
        }
    }
}

/// Keys are logged, so anything else, such as a pasted URL with its password, must not pass for one.
fn is_key(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "_.-".contains(character))
}

/// The error for a parameter whose value is not what `expected` describes.
pub fn invalid(key: &str, expected: &str) -> Error {
    Error::config(format!(
        "jdbc_url_params: the value of {key} is not valid. Set it to {expected}."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_values_and_keeps_the_last() {
        let mut params = Params::parse("?a=1&options=-c%20x=y+z&&A=2&ssl").unwrap();
        assert_eq!(params.take("a").as_deref(), Some("2"));
        assert_eq!(params.take("a"), None);
        assert_eq!(params.take("options").as_deref(), Some("-c x=y z"));
        assert_eq!(params.take_flag("ssl").unwrap(), Some(true));
    }

    #[test]
    fn refuses_bad_entries_without_repeating_them() {
        let error = Params::parse("sslpassword=top&secret").err().unwrap().to_string();
        assert!(error.contains("entry 2") && !error.contains("secret"), "{error}");
        for value in ["-1", "soon", "NaN", "inf", ""] {
            assert!(
                Params::parse(&format!("t={value}"))
                    .unwrap()
                    .take_seconds("t")
                    .is_err(),
                "{value}"
            );
        }
    }
}

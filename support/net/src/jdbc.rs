//! Parses the `jdbc_url_params` setting. Its values may be secrets, so no error message includes one.

use std::time::Duration;

use tidemark_protocol::{Error, Result};

/// Longer durations are clamped, since adding one to the clock could overflow.
const MAX_DURATION: Duration = Duration::from_secs(u32::MAX as u64);

/// The parameters that a connector has not yet used. Each `take` method removes one.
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
        let Some(value) = self.take(key) else {
            return Ok(None);
        };
        match value.to_ascii_lowercase().as_str() {
            "" | "true" => Ok(Some(true)),
            "false" => Ok(Some(false)),
            _ => Err(invalid(key, "true or false")),
        }
    }

    /// Takes a number of seconds.
    pub fn take_seconds(&mut self, key: &str) -> Result<Option<Duration>> {
        let Some(value) = self.take(key) else {
            return Ok(None);
        };
        match value.trim().parse().map(Duration::try_from_secs_f32) {
            Ok(Ok(duration)) => Ok(Some(duration.min(MAX_DURATION))),
            _ => Err(invalid(key, "a number of seconds, or 0 for no limit")),
        }
    }

    /// Takes a number of milliseconds.
    pub fn take_millis(&mut self, key: &str) -> Result<Option<Duration>> {
        let Some(value) = self.take(key) else {
            return Ok(None);
        };
        match value.trim().parse::<u32>() {
            Ok(millis) => Ok(Some(Duration::from_millis(millis.into()))),
            Err(_) => Err(invalid(key, "a number of milliseconds, or 0 for no limit")),
        }
    }

    /// Warns of each key that was not taken.
    pub fn finish(self) {
        for (key, _) in self.0 {
            log::warn!("jdbc_url_params: {key} has no effect in this connector.");
        }
    }
}

/// Unused keys are logged, so a pasted URL with a password in it must not count as a key.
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

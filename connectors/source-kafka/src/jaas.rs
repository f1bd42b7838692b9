//! Reads a Java client's `sasl.jaas.config`: `some.LoginModule required name="value" …;`.

use regex_lite::Regex;

#[derive(Default)]
pub(crate) struct Jaas {
    /// Whether the line names the login module of MSK.
    pub(crate) is_for_iam: bool,
    options: Vec<(String, String)>,
}

impl Jaas {
    pub(crate) fn parse(text: &str) -> Self {
        // `name=value`, with the value in double quotes, in single quotes or bare.
        let option = Regex::new(
            r#"([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"'=]+)(?:[\s;]|$))"#,
        )
        .expect("a valid pattern");
        let escape = Regex::new(r"\\(.)").expect("a valid pattern");
        let text = text.trim().trim_start_matches("sasl.jaas.config=");
        let mut options = Vec::new();
        for groups in option.captures_iter(text) {
            let escaped = groups
                .get(2)
                .or(groups.get(3))
                .or(groups.get(4))
                .map_or("", |value| value.as_str());
            options.push((
                groups[1].to_owned(),
                escape.replace_all(escaped, "$1").into_owned(),
            ));
        }
        let module = text.split_whitespace().next().unwrap_or_default();
        Self {
            is_for_iam: module.ends_with("IAMLoginModule"),
            options,
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let (_, value) = self
            .options
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(value.clone())
    }

    /// The SASL extensions, which are written as `extension_NAME`.
    pub(crate) fn extensions(&self) -> Vec<(String, String)> {
        let extension = |(name, value): &(String, String)| {
            Some((name.strip_prefix("extension_")?.to_owned(), value.clone()))
        };
        self.options.iter().filter_map(extension).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jaas_strings_give_their_login_however_they_are_quoted() {
        for (options, password) in [
            (r#"username="ann" password="a b;c";"#, "a b;c"),
            (r#"password='say "hi"' username='ann';"#, r#"say "hi""#),
            ("\n  username = \"ann\" \\\n  password = \"q\\\"\\\\\" ;", "q\"\\"),
            (r#"username=ann password=plain;"#, "plain"),
            (r#"password="username='x'" username="ann""#, "username='x'"),
        ] {
            let jaas = Jaas::parse(&format!(
                "sasl.jaas.config=org.example.PlainLoginModule required {options}"
            ));
            assert_eq!(
                jaas.get("username").zip(jaas.get("password")).unwrap(),
                ("ann".to_owned(), password.to_owned()),
                "{options}"
            );
        }
        assert_eq!(
            Jaas::parse(r#"Module required username="ann" password="open"#).get("password"),
            None
        );
    }
}

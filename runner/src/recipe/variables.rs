//! Fills `${VAR}` and `${VAR:-default}` from the environment. `$${` stands for a plain `${`.

use std::fmt;

use serde_json::Value;

use crate::console;

/// A variable that is needed and has no value.
pub(crate) struct Unset {
    pub(crate) name: String,
}

impl fmt::Display for Unset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        // Anything but a usual variable's name is more likely the middle of a password.
        if !name
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
        {
            return formatter
                .write_str("a variable is not set. Export it, or write $${ for ${ if this is plain text.");
        }
        write!(
            formatter,
            "the variable {name} is not set. Export it, or write $${{{name}}} if this is plain text."
        )
    }
}

pub(crate) fn expand(text: &str) -> Result<String, Unset> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((reference, after)) = after.split_once('}')
    {
        rest = after;
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${", reference, "}"]);
            continue;
        }
        let (name, default) = reference
            .split_once(":-")
            .map_or((reference, None), |(name, default)| (name, Some(default)));
        let name = name.trim();
        let value = std::env::var(name)
            .ok()
            .filter(|value| !value.is_empty() || default.is_none());
        if let Some(value) = &value {
            console::hide(value, &format!("${{{name}}}"));
        }
        expanded.extend([
            before,
            value.as_deref().or(default).ok_or_else(|| Unset {
                name: name.to_owned(),
            })?,
        ]);
    }
    Ok(expanded + rest)
}

pub(crate) fn expand_all(value: &mut Value) -> Result<(), Unset> {
    match value {
        Value::String(text) => expand(text).map(|expanded| *text = expanded),
        Value::Array(items) => items.iter_mut().try_for_each(expand_all),
        Value::Object(fields) => fields.values_mut().try_for_each(expand_all),
        _ => Ok(()),
    }
}

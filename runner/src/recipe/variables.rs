//! Fills `${VAR}` and `${VAR:-default}` from the environment. `$${` stands for a plain `${`.

use std::fmt;

use serde_json::Value;

use crate::common::logger;

/// A variable that is needed and has no value.
pub(crate) struct UnsetVariable {
    pub(crate) name: String,
}

impl fmt::Display for UnsetVariable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        // A name that does not look like a variable is more likely the middle of a password, so it is not
        // shown.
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

pub(crate) fn expand(text: &str) -> Result<String, UnsetVariable> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((reference, after)) = after.split_once('}')
    {
        rest = after;
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${", reference, "}"]);
            continue;
        }
        expanded.push_str(before);
        expanded.push_str(&look_up(reference)?);
    }
    Ok(expanded + rest)
}

/// The value of `VAR` or `VAR:-default`. A value from the environment is kept out of the log.
fn look_up(reference: &str) -> Result<String, UnsetVariable> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name.trim(), Some(default)),
        None => (reference.trim(), None),
    };
    match (std::env::var(name), default) {
        (Ok(value), _) if !value.is_empty() || default.is_none() => {
            logger::hide(&value, &format!("${{{name}}}"));
            Ok(value)
        }
        (_, Some(default)) => Ok(default.to_owned()),
        (_, None) => Err(UnsetVariable {
            name: name.to_owned(),
        }),
    }
}

pub(crate) fn expand_all(value: &mut Value) -> Result<(), UnsetVariable> {
    match value {
        Value::String(text) => {
            *text = expand(text)?;
            Ok(())
        }
        Value::Array(items) => items.iter_mut().try_for_each(expand_all),
        Value::Object(fields) => fields.values_mut().try_for_each(expand_all),
        _ => Ok(()),
    }
}

//! Quotes names and strings for GoogleSQL. No input can break out of its quotes.

pub(crate) fn name(name: &str) -> String {
    quoted(name, '`')
}

pub(crate) fn text(text: &str) -> String {
    quoted(text, '\'')
}

fn quoted(text: &str, quote: char) -> String {
    let escaped = |character: char| match character {
        '\\' => r"\\".to_owned(),
        _ if character == quote => format!("\\{quote}"),
        _ if character.is_control() => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("{quote}{}{quote}", text.chars().map(escaped).collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_backslashes_and_control_characters_are_escaped() {
        assert_eq!(super::name("a`b\\"), r"`a\`b\\`");
        assert_eq!(super::text("it's\n"), r"'it\'s\u000a'");
    }
}

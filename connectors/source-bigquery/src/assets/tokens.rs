//! Splits GoogleSQL into the tokens that lineage needs. Comments and strings are dropped.

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword, a number, or names joined by dots, each without its backticks.
    Path {
        parts: Vec<&'a str>,
        is_quoted: bool,
    },
    Symbol(char),
}

impl Token<'_> {
    pub(super) fn is_any(&self, keywords: &[&str]) -> bool {
        matches!(self, Self::Path { parts, is_quoted: false }
            if parts.len() == 1 && keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(parts[0])))
    }
}

pub(super) fn tokens(sql: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut rest = skip_blanks(sql);
    while let Some(first) = rest.chars().next() {
        if let Some(quote) = ["'''", "\"\"\"", "'", "\""]
            .into_iter()
            .find(|quote| rest.starts_with(quote))
        {
            rest = quoted(rest, quote).1;
        } else if let Some((path, after)) = path(rest) {
            tokens.push(path);
            rest = after;
        } else {
            tokens.push(Token::Symbol(first));
            rest = &rest[first.len_utf8()..];
        }
        rest = skip_blanks(rest);
    }
    tokens
}

/// Skips whitespace and comments.
fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let comments = [("--", "\n"), ("#", "\n"), ("/*", "*/")];
        let Some((start, end)) = comments.into_iter().find(|(start, _)| text.starts_with(start)) else {
            return text;
        };
        text = text[start.len()..].split_once(end).map_or("", |(_, after)| after);
    }
}

/// Splits `text`, which starts with `quote`, into the quoted content and the text after the closing quote.
fn quoted<'a>(text: &'a str, quote: &str) -> (&'a str, &'a str) {
    let inside = &text[quote.len()..];
    let mut characters = inside.char_indices();
    while let Some((at, character)) = characters.next() {
        if let Some(after) = inside[at..].strip_prefix(quote) {
            return (&inside[..at], after);
        }
        // Even in a raw string, a quote after a backslash does not end it.
        if character == '\\' {
            characters.next();
        }
    }
    (inside, "")
}

fn path(text: &str) -> Option<(Token<'_>, &str)> {
    let (first, mut rest) = name(text)?;
    let mut parts = vec![first];
    // A decimal such as `1.` may be followed by a keyword.
    if first.bytes().all(|byte| byte.is_ascii_digit()) && !text.starts_with('`') {
        return Some((
            Token::Path {
                parts,
                is_quoted: false,
            },
            rest.strip_prefix('.').unwrap_or(rest),
        ));
    }
    while let Some((part, after)) = skip_blanks(rest)
        .strip_prefix('.')
        .and_then(|after| name(skip_blanks(after)))
    {
        parts.push(part);
        rest = after;
    }
    Some((
        Token::Path {
            parts,
            is_quoted: text.starts_with('`'),
        },
        rest,
    ))
}

fn name(text: &str) -> Option<(&str, &str)> {
    if text.starts_with('`') {
        return Some(quoted(text, "`"));
    }
    let is_letter = |character: char| character.is_alphanumeric() || character == '_';
    // A project name may contain dashes without being quoted.
    let is_inner_dash = |at: usize| {
        at > 0
            && text[at..]
                .strip_prefix('-')
                .is_some_and(|after| after.starts_with(is_letter))
    };
    let end = text
        .char_indices()
        .find(|&(at, character)| !is_letter(character) && !is_inner_dash(at));
    let (name, rest) = text.split_at(end.map_or(text.len(), |(at, _)| at));
    if name.is_empty() { None } else { Some((name, rest)) }
}

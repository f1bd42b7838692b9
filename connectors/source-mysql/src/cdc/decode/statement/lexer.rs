//! Splits a statement into tokens by the rules that the server applied to it.

use std::iter::Peekable;
use std::str::Chars;

/// The settings that decided how the server parsed a statement.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dialect {
    pub(crate) sql_mode: u64,
    pub(crate) is_mariadb: bool,
}

impl Dialect {
    pub(super) const REAL_AS_FLOAT: u64 = 1;
    pub(super) const ANSI_QUOTES: u64 = 1 << 2;
    pub(super) const ORACLE: u64 = 1 << 9;
    pub(super) const MSSQL: u64 = 1 << 10;
    pub(super) const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    /// `STRICT_TRANS_TABLES` and `STRICT_ALL_TABLES`.
    pub(super) const STRICT: u64 = 3 << 21;

    pub(super) fn has(self, mode: u64) -> bool {
        self.sql_mode & mode != 0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    /// A keyword, a number, or a name without quotes.
    Word(String),
    QuotedName(String),
    Text(String),
    Mark(char),
}

impl Token {
    pub(super) fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    pub(super) fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    pub(super) fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::QuotedName(name) => Some(name),
            Self::Text(_) | Self::Mark(_) => None,
        }
    }
}

/// The tokens of a statement, without its comments.
pub(crate) struct Lexer<'a> {
    rest: Peekable<Chars<'a>>,
    dialect: Dialect,
    is_in_versioned_comment: bool,
}

impl<'a> Lexer<'a> {
    pub(crate) fn new(sql: &'a str, dialect: Dialect) -> Self {
        Self {
            rest: sql.chars().peekable(),
            dialect,
            is_in_versioned_comment: false,
        }
    }

    fn skip(&mut self, text: &str) -> bool {
        let mut ahead = self.rest.clone();
        let is_next = text.chars().all(|character| ahead.next() == Some(character));
        if is_next {
            self.rest = ahead;
        }
        is_next
    }

    /// Skips a comment, or only the opening of a versioned comment such as `/*!80000`, whose content is code.
    /// If the server did not run that code, it blanks the `!` before it logs the statement.
    fn skip_comment(&mut self) {
        if self.skip("!") || (self.dialect.is_mariadb && self.skip("M!")) {
            while self.rest.next_if(char::is_ascii_digit).is_some() {}
            self.is_in_versioned_comment = true;
        } else {
            while !self.skip("*/") && self.rest.next().is_some() {}
        }
    }

    fn skip_line(&mut self) {
        while self.rest.next().is_some_and(|character| character != '\n') {}
    }

    /// Whether the dash that was just taken starts a comment. In `1--1` it does not.
    fn is_at_dash_comment(&self) -> bool {
        let mut ahead = self.rest.clone();
        ahead.next() == Some('-')
            && ahead
                .next()
                .is_none_or(|next| next == ' ' || next.is_ascii_control())
    }

    fn quoted(&mut self, closing: char, has_escapes: bool) -> String {
        let mut text = String::new();
        while let Some(character) = self.rest.next() {
            if character == '\\' && has_escapes {
                let Some(escaped) = self.rest.next() else { break };
                if matches!(escaped, '%' | '_') {
                    text.push('\\');
                }
                text.push(unescape(escaped));
            } else if character == closing && self.rest.next_if_eq(&closing).is_none() {
                break;
            } else {
                text.push(character);
            }
        }
        text
    }
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        let dialect = self.dialect;
        loop {
            let first = self.rest.next()?;
            match first {
                '`' => return Some(Token::QuotedName(self.quoted('`', false))),
                '"' if dialect.has(Dialect::ANSI_QUOTES) => {
                    return Some(Token::QuotedName(self.quoted('"', false)));
                }
                '[' if dialect.is_mariadb && dialect.has(Dialect::MSSQL) => {
                    return Some(Token::QuotedName(self.quoted(']', false)));
                }
                '\'' | '"' => {
                    return Some(Token::Text(
                        self.quoted(first, !dialect.has(Dialect::NO_BACKSLASH_ESCAPES)),
                    ));
                }
                '/' if self.skip("*") => self.skip_comment(),
                '*' if self.is_in_versioned_comment && self.skip("/") => self.is_in_versioned_comment = false,
                '#' => self.skip_line(),
                '-' if self.is_at_dash_comment() => self.skip_line(),
                _ if is_in_word(&first) => {
                    let others = std::iter::from_fn(|| self.rest.next_if(is_in_word));
                    return Some(Token::Word([first].into_iter().chain(others).collect()));
                }
                _ if first.is_whitespace() => {}
                _ => return Some(Token::Mark(first)),
            }
        }
    }
}

fn is_in_word(character: &char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$' | '\u{80}'..)
}

fn unescape(escaped: char) -> char {
    match escaped {
        '0' => '\0',
        'b' => '\x08',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'Z' => '\x1a',
        other => other,
    }
}

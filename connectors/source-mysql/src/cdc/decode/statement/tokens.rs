//! A cursor over a statement's tokens. Its methods consume tokens from the front.

use super::TableName;
use super::lexer::Token;

#[derive(Clone, Copy)]
pub(super) struct Tokens<'a>(pub(super) &'a [Token]);

impl<'a> Tokens<'a> {
    pub(super) fn take(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    /// Consumes this sequence of keywords, if it comes next.
    pub(super) fn skip(&mut self, keywords: &[&str]) -> bool {
        let is_next =
            self.0.len() >= keywords.len() && self.0.iter().zip(keywords).all(|(token, word)| token.is(word));
        if is_next {
            self.0 = &self.0[keywords.len()..];
        }
        is_next
    }

    /// Consumes one of these keywords, if it comes next.
    pub(super) fn skip_any(&mut self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.skip(&[keyword]))
    }

    pub(super) fn skip_mark(&mut self, mark: char) -> bool {
        let is_next = self.0.first() == Some(&Token::Mark(mark));
        if is_next {
            self.take();
        }
        is_next
    }

    /// Consumes MariaDB's `NOWAIT` or `WAIT n`, which limits the wait for a lock.
    pub(super) fn skip_wait(&mut self) {
        if !self.skip(&["NOWAIT"]) && self.skip(&["WAIT"]) {
            self.take();
        }
    }

    /// The tokens after the first occurrence of a keyword, up to the end.
    pub(super) fn after(self, keyword: &str) -> Option<Self> {
        let index = self.0.iter().position(|token| token.is(keyword))?;
        Some(Self(&self.0[index + 1..]))
    }

    pub(super) fn starts_with_any(self, keywords: &[&str]) -> bool {
        self.0.first().is_some_and(|token| token.is_any(keywords))
    }

    pub(super) fn name(&mut self) -> Option<String> {
        self.take()?.name().map(str::to_owned)
    }

    /// Consumes a table's name. `schema` applies if the name has no schema of its own.
    pub(super) fn table(&mut self, schema: &str) -> Option<TableName> {
        let first = self.name()?;
        if self.skip_mark('.') {
            return Some(TableName {
                schema: first,
                table: self.name()?,
            });
        }
        Some(TableName {
            schema: schema.to_owned(),
            table: first,
        })
    }

    /// Consumes a column's name, which MariaDB allows to be qualified with its table.
    pub(super) fn column(&mut self) -> Option<String> {
        let mut name = self.name()?;
        while self.skip_mark('.') {
            name = self.name()?;
        }
        Some(name)
    }

    /// Consumes a pair of parentheses, if one comes next, and returns the tokens inside.
    pub(super) fn parenthesized(&mut self) -> Option<Self> {
        if !self.skip_mark('(') {
            return None;
        }
        Some(self.take_until(')'))
    }

    /// Splits at the commas that are outside parentheses.
    pub(super) fn items(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || (!self.0.is_empty()).then(|| self.take_until(',')))
    }

    /// Consumes the tokens up to a mark that is outside parentheses, and returns them without the mark.
    fn take_until(&mut self, mark: char) -> Self {
        let mut depth = 0;
        let end = self.0.iter().position(|token| {
            let is_end = depth == 0 && *token == Token::Mark(mark);
            depth += i32::from(*token == Token::Mark('(')) - i32::from(*token == Token::Mark(')'));
            is_end
        });
        let (taken, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest.get(1..).unwrap_or_default();
        Self(taken)
    }
}

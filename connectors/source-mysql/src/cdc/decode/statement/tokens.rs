//! Takes a statement's parts off the front of its tokens.

use super::Name;
use super::lexer::Token;

#[derive(Clone, Copy)]
pub(super) struct Tokens<'a>(pub(super) &'a [Token]);

impl<'a> Tokens<'a> {
    pub(super) fn take(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    /// Takes these keywords, if they come next.
    pub(super) fn skip(&mut self, keywords: &[&str]) -> bool {
        let is_next =
            self.0.len() >= keywords.len() && self.0.iter().zip(keywords).all(|(token, word)| token.is(word));
        if is_next {
            self.0 = &self.0[keywords.len()..];
        }
        is_next
    }

    /// Takes one of these keywords, if it comes next.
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

    /// Takes MariaDB's limit on the wait for a lock.
    pub(super) fn skip_wait(&mut self) {
        if !self.skip(&["NOWAIT"]) && self.skip(&["WAIT"]) {
            self.take();
        }
    }

    pub(super) fn starts_with_any(self, keywords: &[&str]) -> bool {
        self.0.first().is_some_and(|token| token.is_any(keywords))
    }

    pub(super) fn name(&mut self) -> Option<String> {
        self.take()?.name().map(str::to_owned)
    }

    /// Takes a table's name. `schema` is the one that the statement ran in.
    pub(super) fn table(&mut self, schema: &str) -> Option<Name> {
        let first = self.name()?;
        Some(match self.skip_mark('.') {
            true => Name {
                schema: first,
                table: self.name()?,
            },
            false => Name {
                schema: schema.to_owned(),
                table: first,
            },
        })
    }

    /// Takes a column's name, which MariaDB lets follow its table's.
    pub(super) fn column(&mut self) -> Option<String> {
        let mut name = self.name()?;
        while self.skip_mark('.') {
            name = self.name()?;
        }
        Some(name)
    }

    /// Takes a pair of parentheses, if one comes next, and gives what it holds.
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

    /// Takes the tokens before a mark that is outside parentheses, and drops the mark.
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

//! Finds the line of an error that shows only after a recipe is parsed.

/// Looks for `words` in order, from line `first` on, and returns the line of the last one found. Comments are
/// skipped.
pub(super) fn line_of(text: &str, first: usize, words: &[&str]) -> Option<usize> {
    let mut words = words.iter().peekable();
    let mut found = None;
    for (number, line) in (1..).zip(text.lines()) {
        if number < first || line.trim_start().starts_with('#') {
            continue;
        }
        let mut rest = line;
        while let Some(after) = words.peek().and_then(|word| after_word(rest, word)) {
            rest = after;
            found = Some(number);
            words.next();
        }
    }
    found
}

/// The text after the first place where `word` stands as a whole word.
fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_' || character == '.';
    text.match_indices(word).find_map(|(start, _)| {
        let after = &text[start + word.len()..];
        (!text[..start].ends_with(is_in_word) && !after.starts_with(is_in_word)).then_some(after)
    })
}

//! Finds the line of a mistake that shows only after a recipe is parsed.

/// The line of the last of some words, each looked for after the one before it, from line `first` on.
/// Comments do not count.
pub(super) fn line_of(text: &str, first: usize, words: &[&str]) -> Option<usize> {
    let is_part = |character: char| character.is_alphanumeric() || character == '_' || character == '.';
    let (mut words, mut found) = (words.iter().peekable(), None);
    let lines = (1..).zip(text.lines()).skip(first.saturating_sub(1));
    for (number, mut rest) in lines.filter(|(_, line)| !line.trim_start().starts_with('#')) {
        while let Some(word) = words.peek()
            && let Some((at, _)) = rest.match_indices(**word).find(|(at, _)| {
                !rest[..*at].ends_with(is_part) && !rest[at + word.len()..].starts_with(is_part)
            })
        {
            (rest, found) = (&rest[at + word.len()..], Some(number));
            words.next();
        }
    }
    found
}

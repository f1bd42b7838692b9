//! Finds the word that a mistyped one was meant to be.

/// A word may differ by one edit for this many of its characters, up to `MAX_EDITS`.
const CHARACTERS_PER_EDIT: usize = 3;
const MAX_EDITS: usize = 3;

/// The shortest word that counts as close to a longer one that starts or ends with it.
const MIN_PART: usize = 4;

/// The form in which typed keys and choices are compared: `Full-Refresh` and `full refresh` are
/// `full_refresh`.
pub fn fold_word(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace(['-', ' '], "_")
}

/// The known word that a mistyped one is most like, if any is close.
pub fn closest_match<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let folded = fold_word(typed);
    let max_edits = (folded.chars().count() / CHARACTERS_PER_EDIT).clamp(1, MAX_EDITS);
    let is_part = |part: &str, whole: &str| {
        part.len() >= MIN_PART && (whole.starts_with(part) || whole.ends_with(part))
    };
    let mut candidates = Vec::new();
    for word in known {
        let other = fold_word(word);
        let edits = strsim::osa_distance(&folded, &other);
        if edits <= max_edits || is_part(&folded, &other) || is_part(&other, &folded) {
            // Case counts only between words that are otherwise equally close.
            candidates.push((edits, strsim::osa_distance(typed, word), word));
        }
    }
    candidates.into_iter().min().map(|(.., word)| word)
}

/// The question " Did you mean `word`?" if a known word is close, and otherwise nothing.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match closest_match(typed, known) {
        Some(word) => format!(" Did you mean `{word}`?"),
        None => String::new(),
    }
}

/// The known key that this one differs from by no more than a typo.
pub(crate) fn intended_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    closest_match(key, known).filter(|known| *known != key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_is_offered_only_when_it_is_close() {
        let known = ["id", "updated_at", "customers", "exclude_columns", "name"];
        for (typed, meant) in [
            ("updatd_at", Some("updated_at")),
            ("Updated-At", Some("updated_at")),
            ("customer", Some("customers")),
            ("excluded_columns", Some("exclude_columns")),
            ("updated", Some("updated_at")),
            ("ID", Some("id")),
            ("invoices", None),
            ("ssn", None),
            ("zone", None),
        ] {
            assert_eq!(closest_match(typed, known), meant, "{typed}");
        }
    }
}

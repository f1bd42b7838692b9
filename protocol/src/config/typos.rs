//! Finds the word that a mistyped one was meant to be.

/// The form in which typed keys and choices are compared: `Full-Refresh` and `full refresh` are
/// `full_refresh`.
pub fn fold_word(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace(['-', ' '], "_")
}

/// The known word that a mistyped one is most like.
pub fn closest_match<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Case counts only between words that are otherwise equally alike.
    let likeness = |word: &str| {
        let without_case = strsim::jaro_winkler(&typed.to_lowercase(), &word.to_lowercase());
        without_case + strsim::jaro_winkler(typed, word) / 1e6
    };
    known.max_by(|left, right| likeness(left).total_cmp(&likeness(right)))
}

/// The known key that this one differs from by no more than a typo.
pub(crate) fn intended_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let folded = fold_word(key);
    closest_match(&folded, known.into_iter())
        .filter(|known| *known != key && strsim::jaro_winkler(&folded, known) > 0.89)
}

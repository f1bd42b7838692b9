//! Counts in messages.

/// A number with its noun, such as `1 record` or `2 records`. The noun's plural must end in a plain `s`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

//! What is known of the destination's row for one key, and how later knowledge changes that.

use tidemark_protocol::ChangeType;

use super::Key;

/// The hash of the record that a destination holds, or one of three values that no record has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowHash(pub(super) u64);

impl RowHash {
    /// The destination has no row with the key.
    pub const ABSENT: Self = Self(0);
    /// The destination may have a row, from a run whose records are not known to have arrived.
    pub const MAYBE: Self = Self(1);
    /// The destination has a row, with values that are not known.
    pub const UNKNOWN: Self = Self(2);

    #[inline]
    pub(super) fn of(hash: u64) -> Self {
        Self(hash.max(Self::UNKNOWN.0 + 1))
    }

    /// Whether this is the hash of a record.
    #[inline]
    pub(super) fn is_known(self) -> bool {
        self.0 > Self::UNKNOWN.0
    }

    /// What to send to a destination that holds `self`, for a row that now has the hash `present`.
    #[inline]
    pub fn change_to(self, present: Self) -> Option<ChangeType> {
        match self {
            _ if self == present => None,
            Self::ABSENT | Self::MAYBE => Some(ChangeType::Created),
            _ => Some(ChangeType::Updated),
        }
    }

    /// What a destination holds if it held `self`, and may or may not have received `sent`.
    fn or(self, sent: Self) -> Self {
        match self {
            _ if self == sent => self,
            Self::ABSENT | Self::MAYBE => Self::MAYBE,
            _ => Self::UNKNOWN,
        }
    }
}

/// One key of the index.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The row's key.
    pub key: Key,
    /// The record that was sent.
    pub hash: RowHash,
    /// The server's version of the row that had this hash, or 0 if the server keeps no versions.
    pub version: u64,
}

impl Entry {
    /// An entry with no version.
    #[inline]
    pub fn new(key: Key, hash: RowHash) -> Self {
        Self {
            key,
            hash,
            version: 0,
        }
    }
}

/// An entry, and whether its record is known to have reached the destination.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) entry: Entry,
    pub(super) is_certain: bool,
}

impl Claim {
    /// Takes in a later claim about the same key.
    pub(super) fn follow_with(&mut self, later: &Self) {
        if later.is_certain {
            self.clone_from(later);
        } else {
            self.entry.hash = self.entry.hash.or(later.entry.hash);
        }
    }

    /// What the destination holds, if it held `earlier` before this claim.
    pub(super) fn after(&self, earlier: RowHash) -> RowHash {
        if self.is_certain {
            self.entry.hash
        } else {
            earlier.or(self.entry.hash)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_in_doubt_is_sent_unless_every_possible_copy_is_right() {
        let (old, new) = (RowHash::of(10), RowHash::of(20));
        assert_eq!(old.or(old).change_to(old), None);
        assert_eq!(old.or(new).change_to(old), Some(ChangeType::Updated));
        assert_eq!(old.or(new).change_to(new), Some(ChangeType::Updated));
        assert_eq!(old.or(RowHash::ABSENT).change_to(old), Some(ChangeType::Updated));
        assert_eq!(RowHash::ABSENT.or(new).change_to(new), Some(ChangeType::Created));
        assert_ne!(RowHash::ABSENT.or(new), RowHash::ABSENT);
    }

    #[test]
    fn no_record_has_a_special_hash() {
        assert!((0..4).all(|hash| RowHash::of(hash).is_known()));
    }
}

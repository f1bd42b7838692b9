//! Reads the state that Airbyte's own Postgres source saves, so that a migration needs no reload.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_table::cursor::Inherited;

/// The transaction id that Airbyte's connector had read up to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InheritedXmin {
    xmin: u64,
    /// Whether the id has all 64 bits.
    has_epoch: bool,
}

pub(crate) fn from_airbyte(saved: &Value) -> Option<Inherited<InheritedXmin>> {
    let xmin = || InheritedXmin::find(saved).map(Inherited::Other);
    let position = match Inherited::airbyte_type(saved)? {
        "cursor_based" => Inherited::cursor_in(saved),
        "xmin" | "xmin_based" => xmin(),
        "ctid_based" if saved["ctid"].as_str().is_none_or(str::is_empty) => {
            Inherited::cursor_in(saved).or_else(xmin)
        }
        "ctid" | "ctid_based" => None,
        _ => return None,
    };
    Some(position.unwrap_or(Inherited::Nothing {}))
}

impl InheritedXmin {
    fn find(saved: &Value) -> Option<Self> {
        let xid = |key: &str| saved[key].as_u64().or_else(|| saved[key].as_str()?.parse().ok());
        if let Some(xmin) = xid("xmin_raw_value") {
            return Some(Self {
                xmin,
                has_epoch: true,
            });
        }
        let xmin = xid("xmin").or_else(|| xid("xmin_xid_value"))?;
        Some(Self {
            xmin,
            has_epoch: xmin >> 32 > 0,
        })
    }

    /// The 64-bit id, or `None` if the server has not reached it yet. An id without its epoch is taken to be
    /// the latest id that ends in those 32 bits.
    pub(super) fn full_id(&self, next_xid: u64) -> Option<u64> {
        if self.has_epoch {
            return (self.xmin <= next_xid).then_some(self.xmin);
        }
        let age = (next_xid as u32).wrapping_sub(self.xmin as u32);
        next_xid.checked_sub(age.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inherited_id_is_widened_to_the_latest_one_that_the_server_has_reached() {
        const EPOCH: u64 = 1 << 32;
        let full_id = |xmin, has_epoch, next_xid| InheritedXmin { xmin, has_epoch }.full_id(next_xid);
        assert_eq!(full_id(7, false, EPOCH + 10), Some(EPOCH + 7));
        assert_eq!(full_id(20, false, EPOCH + 10), Some(20));
        assert_eq!(full_id(20, false, 10), None);
        assert_eq!(full_id(7, true, EPOCH + 10), Some(7));
        assert_eq!(full_id(EPOCH + 20, true, EPOCH + 10), None);
    }
}

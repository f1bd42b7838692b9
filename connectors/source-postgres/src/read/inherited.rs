//! The states that Airbyte's Postgres source saves.

use serde_json::{Value, json};
use tidemark_protocol::StreamId;
use tidemark_protocol::cursor::{Bookmark, Cursor};
use tidemark_sql::read::Inherited;

pub(crate) fn from_airbyte(saved: &Value) -> Option<Inherited> {
    let xmin = || {
        let xid = |key: &str| saved[key].as_u64().or_else(|| saved[key].as_str()?.parse().ok());
        let low_half = || {
            xid("xmin")
                .or_else(|| xid("xmin_xid_value"))
                .map(|xid| (xid, xid >> 32 > 0))
        };
        let (xid, has_epoch) = xid("xmin_raw_value").map(|xid| (xid, true)).or_else(low_half)?;
        Some(Inherited::Other(json!({"xmin": xid, "has_epoch": has_epoch})))
    };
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

/// An id without its epoch is taken as the latest that ends in those 32 bits.
pub(super) fn xmin_bookmark(inherited: &Inherited, stream: &StreamId, next_xid: u64) -> Bookmark {
    let xid = match inherited {
        Inherited::Other(saved) if saved["has_epoch"] == true => saved["xmin"].as_u64(),
        Inherited::Other(saved) => saved["xmin"]
            .as_u64()
            .and_then(|xid| next_xid.checked_sub((next_xid as u32).wrapping_sub(xid as u32).into())),
        _ => None,
    };
    let xid = xid.filter(|xid| *xid <= next_xid);
    xid.map_or_else(
        || Inherited::start_again(stream),
        |xid| Bookmark::below(Cursor::Integer(xid.into())),
    )
}

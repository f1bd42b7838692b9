//! The ways to sync a table.

use super::Product;

/// How the connector finds the rows to send.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// A full refresh that replaces the copy.
    Overwrite,
    /// A full refresh that adds to the copy.
    Append,
    Timestamp,
    Serial,
    Xmin,
    Compare,
    Cdc,
}

impl Method {
    pub(super) fn is_full_refresh(self) -> bool {
        matches!(self, Self::Overwrite | Self::Append)
    }

    pub(super) fn cursor(self) -> Option<&'static str> {
        match self {
            Self::Timestamp => Some("at"),
            Self::Serial => Some("id"),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Mode {
    pub name: &'static str,
    pub(super) method: Method,
    /// Whether `tidemark run` syncs into `jsonl`. Otherwise the test drives the connector itself.
    pub(super) uses_runner: bool,
    /// Whether `binlog_row_metadata` is FULL. Otherwise it has the server's default.
    pub(super) has_full_metadata: bool,
    /// Whether the row index is in the state. Otherwise it is in files.
    pub(super) has_index_in_state: bool,
}

impl Mode {
    /// Every mode that a server offers.
    pub fn all(product: Product) -> Vec<Self> {
        let direct = |name, method| Self {
            name,
            method,
            uses_runner: false,
            has_full_metadata: false,
            has_index_in_state: false,
        };
        let in_state = |name, method| Self {
            has_index_in_state: true,
            ..direct(name, method)
        };
        let runner = |name, method| Self {
            uses_runner: true,
            ..direct(name, method)
        };
        vec![
            direct("overwrite", Method::Overwrite),
            direct("append", Method::Append),
            direct("timestamp", Method::Timestamp),
            direct("serial", Method::Serial),
            direct("compare", Method::Compare),
            in_state("compare-in-state", Method::Compare),
            direct("cdc", Method::Cdc),
            in_state("cdc-in-state", Method::Cdc),
            match product {
                Product::Postgres => direct("xmin", Method::Xmin),
                _ => Self {
                    has_full_metadata: true,
                    ..direct("cdc-full-metadata", Method::Cdc)
                },
            },
            runner("runner-overwrite", Method::Overwrite),
            runner("runner-timestamp", Method::Timestamp),
            runner("runner-compare", Method::Compare),
            runner("runner-cdc", Method::Cdc),
        ]
    }
}

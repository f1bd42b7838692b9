//! What the SQL sources share.

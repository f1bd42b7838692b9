//! What the SQL sources share: stream options, the SSH tunnel, TLS material and `jdbc_url_params`.

pub mod jdbc;
pub mod network;
mod pem;
mod stream_options;
pub mod tls;
pub mod tunnel;

pub use stream_options::StreamOptions;

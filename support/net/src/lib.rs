//! How sources reach their servers: certificates and keys, TLS, sockets and the SSH tunnel.
//!
//! Only [`pem`] is always built. The other modules need the `sockets` feature.

#[cfg(feature = "sockets")]
pub mod network;
pub mod pem;
#[cfg(feature = "sockets")]
pub mod socket;
#[cfg(feature = "sockets")]
pub mod tls;
#[cfg(feature = "sockets")]
pub mod tunnel;

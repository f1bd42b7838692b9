//! How to reach a server: certificates and keys, TLS, sockets, the SSH tunnel, and giving up on a silent peer.
//!
//! Only [`pem`] is always built. The other modules need the `sockets` feature.

#[cfg(feature = "sockets")]
mod certificates;
#[cfg(feature = "sockets")]
pub mod jdbc;
#[cfg(feature = "sockets")]
pub mod network;
pub mod pem;
#[cfg(feature = "sockets")]
pub mod socket;
#[cfg(feature = "sockets")]
pub mod tls;
#[cfg(feature = "sockets")]
pub mod tunnel;
#[cfg(feature = "sockets")]
pub mod watchdog;

#[cfg(feature = "sockets")]
pub use certificates::Certificates;

//! How sources reach their servers: certificates and keys, TLS, sockets and the SSH tunnel.

pub mod pem;

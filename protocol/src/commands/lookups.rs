//! Keeps a static binary from loading the host's name service modules.

/// Makes a static binary look up hosts and users only in the ways that are built into it: files and DNS. A
/// module that the host's `nsswitch.conf` names, such as `myhostname`, would bring a second C library and
/// crash it.
///
/// [`run`](crate::run) calls this. Any other program calls it first in `main`.
pub fn use_built_in_lookups() {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    #[expect(unsafe_code)]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [
            (c"hosts", c"files dns"),
            (c"passwd", c"files"),
            (c"services", c"files"),
        ] {
            // SAFETY: the signature matches <nss.h>, and both strings are static and end in NUL.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}

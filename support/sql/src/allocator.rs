//! Keeps the allocator from holding on to the memory of very large rows.
//!
//! glibc gives a large block its own mapping, and unmaps it when it is freed. But each such free raises the
//! threshold for "large", up to 32 MiB. From then on the buffers of a 20 MB row come from the heap of
//! whichever thread runs the reader, and stay there when they are freed. Peak memory would then depend on how
//! often tasks move between threads.

/// From this many bytes on, a row is large, and a block of memory goes back to the system when it is freed.
const LARGE: usize = 4 << 20;

/// Changes the allocator's settings once a large row is read. For ordinary rows its defaults hold less memory.
#[inline]
pub(crate) fn note_row(bytes: usize) {
    if bytes >= LARGE {
        release_large_blocks();
    }
}

#[cold]
fn release_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code)]
    {
        use std::ffi::c_int;
        const M_TRIM_THRESHOLD: c_int = -1;
        const M_MMAP_THRESHOLD: c_int = -3;
        const LARGE_BLOCK: c_int = LARGE as c_int;
        unsafe extern "C" {
            fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        // SAFETY: the signature is that of <malloc.h>, and `mallopt` takes the allocator's lock.
        unsafe {
            mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
            // glibc keeps the two thresholds in this ratio by itself, but stops once either is set.
            mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK);
        }
    }
}

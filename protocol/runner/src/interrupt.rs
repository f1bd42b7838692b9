//! Turns the first SIGINT or SIGTERM into an orderly end, which saves what was delivered.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tidemark_protocol::{Error, Result};

static RECEIVED: OnceLock<Arc<AtomicUsize>> = OnceLock::new();

/// From here on, a first signal only makes [`check`] fail. A second one ends the process at once.
pub(crate) fn catch_signals() {
    RECEIVED.get_or_init(|| {
        let (received, is_second) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        for signal in [SIGINT, SIGTERM] {
            // If this fails, the signal kills the process, which loses nothing either.
            let _ = flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&is_second))
                .and_then(|_| flag::register(signal, Arc::clone(&is_second)))
                .and_then(|_| flag::register_usize(signal, Arc::clone(&received), signal as usize));
        }
        received
    });
}

pub(crate) fn signal() -> Option<u8> {
    Some(RECEIVED.get()?.load(Ordering::Relaxed) as u8).filter(|signal| *signal != 0)
}

pub(crate) fn check() -> Result<()> {
    signal().map_or(Ok(()), |_| Err(Error::transient("The run was interrupted. Run it again to go on.")))
}

//! Turns the first SIGINT or SIGTERM into a graceful shutdown, which saves the state of what was delivered.
//!
//! A write to a sink or a store can block for ever, so a watchdog ends the process if the shutdown takes too
//! long. That is as safe as a kill: the saved state covers only durable records.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tidemark_protocol::{Error, Result};

use super::console;
use crate::source::program;

/// How long the sinks have to commit what they hold. With the steps after it, a run ends within 20 s.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(12);
const SIGNAL_PAUSE: Duration = Duration::from_millis(1500);

/// The number of the signal that arrived, or 0.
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
        thread::spawn(watchdog);
        received
    });
}

fn watchdog() {
    let signal = loop {
        match signal() {
            Some(signal) => break signal,
            None => thread::sleep(Duration::from_millis(100)),
        }
    };
    thread::sleep(SHUTDOWN_GRACE);
    // Connectors go first. A destination must not take the end of its input for the end of the run.
    for signal in [Signal::TERM, Signal::KILL] {
        program::signal_all(signal);
        thread::sleep(SIGNAL_PAUSE);
    }
    // On its own thread, because stderr may be blocked too.
    thread::spawn(|| {
        console::show_at_once(
            "The run was interrupted, and a sink or the store does not respond. Run it again to go on.",
        );
    });
    thread::sleep(SIGNAL_PAUSE / 3);
    signal_hook::low_level::exit(128 + i32::from(signal));
}

/// The signal that interrupted the run, if any.
pub(crate) fn signal() -> Option<u8> {
    let signal = RECEIVED.get()?.load(Ordering::Relaxed) as u8;
    (signal != 0).then_some(signal)
}

/// Fails once the run has been interrupted.
pub(crate) fn check() -> Result<()> {
    if signal().is_some() {
        return Err(Error::transient(
            "The run was interrupted. Run it again to go on.",
        ));
    }
    Ok(())
}

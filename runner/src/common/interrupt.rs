//! Ends a run early, on the first SIGINT or SIGTERM or at its `--timeout`, and saves the state of what was delivered.
//!
//! A write to a sink or a store can block for ever, so a watchdog ends the process if the shutdown takes too
//! long. That is as safe as a kill: the saved state covers only durable records.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tidemark_protocol::{Error, Result};

use super::errors::TRY_AGAIN;
use super::{console, logger};
use crate::source::program;

/// How long the sinks have to commit what they hold. With the steps after it, a run ends within 20 s.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(12);
/// The part of that in which a cycle of `run --every` may still end by itself.
const CYCLE_GRACE: Duration = Duration::from_secs(3);
const SIGNAL_PAUSE: Duration = Duration::from_millis(1500);

/// After a timeout, how long the source has to reach a checkpoint, and then the sinks to commit.
const CHECKPOINT_GRACE: Duration = Duration::from_secs(2);
const COMMIT_GRACE: Duration = Duration::from_secs(60);

/// The number of the signal that arrived, or 0.
static RECEIVED: OnceLock<Arc<AtomicUsize>> = OnceLock::new();
static LETS_RUN_END: AtomicBool = AtomicBool::new(false);
static ENDS_AT_CHECKPOINT: AtomicBool = AtomicBool::new(false);
static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);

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

/// Gives the run that a signal meets a few seconds to end by itself.
pub(crate) fn let_short_runs_end() {
    LETS_RUN_END.store(true, Ordering::Relaxed);
}

fn watchdog() {
    let signal = loop {
        match signal() {
            Some(signal) => break signal,
            None => thread::sleep(Duration::from_millis(100)),
        }
    };
    thread::sleep(CYCLE_GRACE);
    LETS_RUN_END.store(false, Ordering::Relaxed);
    thread::sleep(SHUTDOWN_GRACE - CYCLE_GRACE);
    abort("was interrupted", 128 + signal);
}

/// `what_happened` is worded to follow "The run".
fn abort(what_happened: &'static str, exit_code: u8) {
    // Connectors go first. A destination must not take the end of its input for the end of the run.
    for signal in [Signal::TERM, Signal::KILL] {
        program::signal_all(signal);
        thread::sleep(SIGNAL_PAUSE);
    }
    // On its own thread, because stderr may be blocked too.
    thread::spawn(move || {
        let text = format!(
            "The run {what_happened}, and a sink or the store does not respond. Run it again to go on."
        );
        console::show_at_once(&logger::format_line(log::Level::Error, &text, &Value::Null));
    });
    thread::sleep(SIGNAL_PAUSE / 3);
    signal_hook::low_level::exit(exit_code.into());
}

/// Limits the time of a run, until it is dropped.
pub(crate) struct Timeout(Option<(Sender<()>, JoinHandle<()>)>);

impl Timeout {
    pub(crate) fn start(limit: Duration) -> Self {
        let (sender, receiver) = mpsc::channel();
        let timer = thread::spawn(move || {
            let is_running_after = |wait| receiver.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            ENDS_AT_CHECKPOINT.store(is_running_after(limit), Ordering::Relaxed);
            HAS_TIMED_OUT.store(is_running_after(CHECKPOINT_GRACE), Ordering::Relaxed);
            if is_running_after(COMMIT_GRACE) {
                abort("has reached its --timeout", TRY_AGAIN);
            }
            ENDS_AT_CHECKPOINT.store(false, Ordering::Relaxed);
            HAS_TIMED_OUT.store(false, Ordering::Relaxed);
        });
        Self(Some((sender, timer)))
    }
}

impl Drop for Timeout {
    fn drop(&mut self) {
        if let Some((sender, timer)) = self.0.take() {
            drop(sender);
            let _ = timer.join();
        }
    }
}

/// The signal that interrupted the run, if any.
pub(crate) fn signal() -> Option<u8> {
    let signal = RECEIVED.get()?.load(Ordering::Relaxed) as u8;
    (signal != 0).then_some(signal)
}

/// Fails once the run must end.
#[inline]
pub(crate) fn check() -> Result<()> {
    if signal().is_some() && !LETS_RUN_END.load(Ordering::Relaxed) {
        return Err(interrupted());
    }
    if HAS_TIMED_OUT.load(Ordering::Relaxed) {
        return Err(timed_out());
    }
    Ok(())
}

/// Like [`check`], right after a checkpoint. That is where a run that is out of time ends best.
pub(crate) fn check_at_checkpoint() -> Result<()> {
    if ENDS_AT_CHECKPOINT.load(Ordering::Relaxed) {
        return Err(timed_out());
    }
    Ok(())
}

pub(crate) fn interrupted() -> Error {
    Error::transient("The run was interrupted. Run it again to go on.")
}

fn timed_out() -> Error {
    Error::transient(
        "The run has reached its --timeout, and stops at its last checkpoint. Run it again to go on.",
    )
}

//! Tells the platform that the current stream is waiting for a rate limit, so that it does not look stuck.

use std::sync::Mutex;
use std::time::Duration;

use chrono::Utc;

use crate::message::Message;
use crate::output::Output;
use crate::{StreamId, lock};

/// The stream being read. This is global because the HTTP client, which all streams share, does not know
/// which stream a request is for.
static READING: Mutex<Option<(StreamId, Output)>> = Mutex::new(None);

pub(crate) fn set_current_stream(reading: Option<(StreamId, Output)>) {
    *lock(&READING) = reading;
}

/// Reports a wait of this length, if a stream is being read.
pub fn report_rate_limit(wait: Duration) {
    if let Some((stream, output)) = &*lock(&READING) {
        output.send(Message::rate_limited(
            stream,
            (Utc::now() + wait).timestamp_millis(),
        ));
    }
}

//! Tells the platform that the stream being read waits for a quota, so that it is not taken for stuck.

use std::sync::Mutex;
use std::time::Duration;

use chrono::Utc;

use crate::StreamId;
use crate::message::Message;
use crate::output::Output;

/// An HTTP client is shared by all streams, and does not know whose request it makes.
static READING: Mutex<Option<(StreamId, Output)>> = Mutex::new(None);

pub(crate) fn report_for(reading: Option<(StreamId, Output)>) {
    drop(READING.lock().map(|mut current| *current = reading));
}

/// Reports a wait of this length, if a stream is being read.
pub fn report_rate_limit(wait: Duration) {
    if let Ok(reading) = READING.lock()
        && let Some((stream, output)) = &*reading
    {
        output.send(Message::rate_limited(
            stream,
            (Utc::now() + wait).timestamp_millis(),
        ));
    }
}

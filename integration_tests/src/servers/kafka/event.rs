use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::Value;

/// A message to produce. Unless told otherwise it goes to partition 0, with no key, stamped with the present.
#[must_use]
#[derive(Clone, Debug, Default)]
pub struct Event {
    partition: i32,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
    timestamp: Option<i64>,
}

impl Event {
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self {
            value: Some(value.as_ref().into()),
            ..Self::null()
        }
    }

    pub fn json(value: &Value) -> Self {
        Self::new(value.to_string())
    }

    /// A message with no value. With a key it is a tombstone.
    pub fn null() -> Self {
        Self::default()
    }

    pub fn partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self {
            key: Some(key.as_ref().into()),
            ..self
        }
    }

    pub fn header(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((key.into(), Some(value.as_ref().into())));
        self
    }

    pub fn null_header(mut self, key: &str) -> Self {
        self.headers.push((key.into(), None));
        self
    }

    /// Milliseconds since 1970. librdkafka replaces 0 with the current time.
    pub fn timestamp(self, milliseconds: i64) -> Self {
        Self {
            timestamp: Some(milliseconds),
            ..self
        }
    }

    /// A timestamp such as `2024-03-05T10:20:30Z`.
    #[track_caller]
    pub fn at(self, time: &str) -> Self {
        self.timestamp(
            chrono::DateTime::parse_from_rfc3339(time)
                .expect(time)
                .timestamp_millis(),
        )
    }

    /// `index` comes back in the delivery report.
    pub(super) fn record<'a>(&'a self, topic: &'a str, index: usize) -> BaseRecord<'a, [u8], [u8], usize> {
        let add = |headers: OwnedHeaders, (key, value): &(String, Option<Vec<u8>>)| {
            headers.insert(Header {
                key,
                value: value.as_deref(),
            })
        };
        BaseRecord {
            topic,
            partition: Some(self.partition),
            key: self.key.as_deref(),
            payload: self.value.as_deref(),
            timestamp: self.timestamp,
            headers: (!self.headers.is_empty()).then(|| self.headers.iter().fold(OwnedHeaders::new(), add)),
            delivery_opaque: index,
        }
    }
}

impl From<Value> for Event {
    fn from(value: Value) -> Self {
        Self::json(&value)
    }
}

impl From<&str> for Event {
    fn from(value: &str) -> Self {
        Self::new(value)
    }
}

impl From<String> for Event {
    fn from(value: String) -> Self {
        Self::new(value)
    }
}

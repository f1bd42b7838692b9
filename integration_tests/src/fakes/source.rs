//! A source for the runner's tests that needs no database: each read follows a script.

use std::fmt::Display;
use std::fs;
use std::ops::RangeInclusive;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::wait_until;

/// The source's folder is outside any project, because the folder holds copies of the config and its secrets.
pub struct FakeSource(TempDir);

/// The inputs of one read.
pub struct Read {
    pub arguments: String,
    pub config: Value,
    pub catalog: Value,
    /// The text of `--state`, if there was any.
    pub state: Option<String>,
}

impl FakeSource {
    /// Offers streams with the key `id` and the cursor `updated_at`. By default a read prints nothing.
    pub fn new(streams: &[&str]) -> Self {
        let source = Self(tempfile::tempdir().expect("create a folder"));
        source.write("source.sh", include_str!("source.sh"));
        let keys = json!({"start_date": {"type": "string"}, "end_date": {"type": "string"}});
        source.answer(
            "spec",
            json!({"type": "SPEC", "spec": {"connectionSpecification": {"properties": keys}}}),
        );
        source.answer(
            "check",
            json!({"type": "CONNECTION_STATUS", "connectionStatus": {"status": "SUCCEEDED"}}),
        );
        source.offer(streams.iter().map(|name| Self::stream(name)).collect());
        source.on_read(Script::default());
        source
    }

    /// One of the streams that [`new`](Self::new) offers.
    pub fn stream(name: &str) -> Value {
        let fields =
            json!({"id": {"type": "integer"}, "updated_at": {"type": "string", "format": "date-time"}});
        json!({
            "name": name,
            "json_schema": {"type": "object", "properties": fields},
            "supported_sync_modes": ["full_refresh", "incremental"],
            "source_defined_cursor": true,
            "default_cursor_field": ["updated_at"],
            "source_defined_primary_key": [["id"]],
            "is_resumable": true,
        })
    }

    pub fn offer(&self, streams: Vec<Value>) {
        self.answer(
            "discover",
            json!({"type": "CATALOG", "catalog": {"streams": streams}}),
        );
    }

    /// Sets what `spec`, `check` or `discover` prints.
    pub fn answer(&self, command: &str, message: Value) {
        self.write(&format!("{command}.jsonl"), &format!("{message}\n"));
    }

    /// The `source` of a recipe.
    pub fn entry(&self) -> Value {
        json!({"command": ["sh", self.0.path().join("source.sh")]})
    }

    /// Sets what every read does from now on.
    pub fn on_read(&self, script: Script) {
        self.write("script", &script.0);
    }

    /// Overrides [`on_read`](Self::on_read) for one read. Reads count from 0.
    pub fn on_read_number(&self, number: usize, script: Script) {
        self.write(&format!("script-{number}"), &script.0);
    }

    /// Waits until a read has come to a [`Script::pause`] of this name.
    #[track_caller]
    pub fn await_pause(&self, name: &str) {
        wait_until("the source pauses", || {
            self.0.path().join(format!("{name}.reached")).exists()
        });
    }

    pub fn resume(&self, name: &str) {
        self.write(&format!("{name}.resumed"), "");
    }

    pub fn reads(&self) -> Vec<Read> {
        let read = |number| {
            let text = |name| fs::read_to_string(self.0.path().join(format!("read-{number}/{name}"))).ok();
            let json = |name| serde_json::from_str(&text(name)?).ok();
            Some(Read {
                arguments: text("arguments")?,
                config: json("config")?,
                catalog: json("catalog")?,
                state: text("state"),
            })
        };
        (0..).map_while(read).collect()
    }

    #[track_caller]
    pub fn last_read(&self) -> Read {
        self.reads().pop().expect("a read")
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).expect("write a file");
    }
}

impl Read {
    /// The position of a stream in the per-stream state that was given, or null.
    pub fn position(&self, stream: &str) -> Value {
        let states: Vec<Value> = serde_json::from_str(self.state.as_deref().unwrap_or("[]")).expect("a list");
        let own = states
            .iter()
            .find(|state| state["stream"]["stream_descriptor"]["name"] == stream);
        own.map_or(Value::Null, |state| state["stream"]["stream_state"].clone())
    }
}

/// The steps of a read.
#[derive(Clone, Default)]
pub struct Script(String);

impl Script {
    /// Any shell code. `$given` is a folder with the read's `config`, `catalog` and `state`.
    pub fn shell(self, code: &str) -> Self {
        Self(format!("{}{code}\n", self.0))
    }

    pub fn line(self, text: impl Display) -> Self {
        self.shell(&format!(
            "printf '%s\\n' '{}'",
            text.to_string().replace('\'', r"'\''")
        ))
    }

    pub fn record(self, stream: &str, data: Value) -> Self {
        self.line(json!({"type": "RECORD", "record": {"stream": stream, "data": data, "emitted_at": 1}}))
    }

    /// A record `{"id": ID}` for each id.
    pub fn records(self, stream: &str, ids: RangeInclusive<i64>) -> Self {
        ids.fold(self, |script, id| script.record(stream, json!({"id": id})))
    }

    pub fn state(self, stream: &str, position: Value) -> Self {
        let stream = json!({"stream_descriptor": {"name": stream}, "stream_state": position});
        self.line(json!({"type": "STATE", "state": {"type": "STREAM", "stream": stream}}))
    }

    /// Records, and then the state `{"id": LAST}`.
    pub fn batch(self, stream: &str, ids: RangeInclusive<i64>) -> Self {
        let position = json!({"id": ids.end()});
        self.records(stream, ids).state(stream, position)
    }

    /// Hangs until [`FakeSource::resume`], or until the runner is gone.
    pub fn pause(self, name: &str) -> Self {
        self.shell(&format!("touch \"$here/{name}.reached\"; await {name}.resumed"))
    }

    /// Reports a `config_error`, a `transient_error` or a `system_error`, and exits.
    pub fn fail(self, failure_type: &str, message: &str) -> Self {
        let error = json!({"message": message, "failure_type": failure_type});
        let trace = json!({"type": "ERROR", "emitted_at": 1, "error": error});
        self.line(json!({"type": "TRACE", "trace": trace}))
            .shell("exit 1")
    }
}

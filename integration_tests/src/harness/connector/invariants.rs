//! The protocol's rules for every run that is not killed, whether the run succeeds or fails.

use std::collections::HashMap;

use serde_json::Value;

use super::{Message, Output, Stream, name_of};

/// The rules for every command.
#[track_caller]
pub(super) fn check_run(output: &Output) {
    assert!(
        output.stderr.is_empty(),
        "the platform shows stderr as errors\n{output}"
    );
    assert!(output.status.code().is_some(), "ended by a signal\n{output}");
    for trace in output.payloads("trace") {
        assert!(trace["emitted_at"].is_number(), "the platform would drop {trace}");
    }
    for error in output.errors() {
        let class = error["failure_type"].as_str();
        assert!(
            matches!(class, Some("config_error" | "transient_error" | "system_error")),
            "{error}"
        );
    }
    // A failed check is reported by its status alone.
    if output.payloads("connectionStatus").is_empty() {
        assert_eq!(
            output.status.success(),
            output.errors().is_empty(),
            "exit code against errors\n{output}"
        );
    }
}

/// The rules for `read`: statuses, record counts and selected fields.
#[track_caller]
pub(super) fn check_read(output: &Output, streams: &[Stream]) {
    let mut progress: HashMap<_, _> = streams.iter().map(|s| (s.name(), Progress::new(s))).collect();
    for message in &output.messages {
        if let Message::Record(record) = message {
            let stream = find(&mut progress, &record.stream());
            assert!(
                stream.open,
                "a record outside STARTED and the final status: {record:?}"
            );
            assert!(!record.data.is_empty(), "the platform would drop {record:?}");
            let selected = |field| stream.properties.get(field).is_some();
            assert!(
                record.data.keys().all(selected),
                "a field that was not selected: {record:?}"
            );
            stream.uncounted += 1;
        } else if let Some(state) = message.payload("state") {
            check_state(state, &mut progress);
        } else if let Some(status) = message
            .payload("trace")
            .and_then(|trace| trace.get("stream_status"))
        {
            let stream = find(&mut progress, &name_of(&status["stream_descriptor"]));
            stream.open = status["status"] == "STARTED" || status["status"] == "RUNNING";
        }
    }
    let states = output.payloads("state");
    assert!(
        states.windows(2).all(|pair| pair[0]["type"] == pair[1]["type"]),
        "mixed state types"
    );

    for (name, stream) in &progress {
        match output.statuses(name).as_slice() {
            ["STARTED", running @ .., "COMPLETE"] if running.iter().all(|status| *status == "RUNNING") => {
                assert!(stream.has_state, "{name} completed with no STATE");
                assert_eq!(stream.uncounted, 0, "{name} has records after its last STATE");
            }
            // A run that fails before it reads reports on no stream.
            [] | ["STARTED", .., "INCOMPLETE"] if !output.status.success() => {}
            statuses => panic!("statuses of {name}: {statuses:?}\n{output}"),
        }
    }
}

fn check_state(state: &Value, progress: &mut HashMap<String, Progress>) {
    let covered = match state["type"].as_str() {
        Some("STREAM") => std::slice::from_ref(&state["stream"]),
        Some("GLOBAL") => state["global"]["stream_states"]
            .as_array()
            .expect("stream_states"),
        _ => panic!("the platform refuses this state type: {state}"),
    };
    let mut count = 0;
    for entry in covered {
        let stream = find(progress, &name_of(&entry["stream_descriptor"]));
        count += std::mem::take(&mut stream.uncounted);
        stream.has_state = true;
    }
    let reported = &state["sourceStats"]["recordCount"];
    assert!(
        reported.is_f64() && *reported == f64::from(count),
        "expected recordCount {count}.0 in {state}"
    );
}

struct Progress<'a> {
    properties: &'a Value,
    open: bool,
    has_state: bool,
    /// Records since the last STATE.
    uncounted: u32,
}

impl<'a> Progress<'a> {
    fn new(stream: &'a Stream) -> Self {
        let properties = &stream.0["stream"]["json_schema"]["properties"];
        Self {
            properties,
            open: false,
            has_state: false,
            uncounted: 0,
        }
    }
}

fn find<'a, 'b>(progress: &'a mut HashMap<String, Progress<'b>>, name: &str) -> &'a mut Progress<'b> {
    progress
        .get_mut(name)
        .unwrap_or_else(|| panic!("{name} is not in the catalog"))
}

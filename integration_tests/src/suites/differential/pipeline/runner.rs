//! Syncs with `tidemark run` into `jsonl`.

use std::fs;

use serde_json::json;

use super::{ErrorClass, Outcome, Pipeline, Selection};
use crate::binary;
use crate::harness::runner::{Project, RECIPE};
use crate::suites::differential::copy::Row;
use crate::suites::differential::database::Database;
use crate::suites::differential::mode::Method;
use crate::suites::differential::script::Kill;

/// Wraps the source. While the file `kill` exists, the wrapper cuts a read's output at the point that the
/// file names, and then kills itself or the runner. So a kill lands at the same message in every replay.
const WRAPPER: &str = r#"
    if [ "$2" != read ] || [ ! -e kill ]; then exec "$@"; fi
    read -r records last_type victim < kill
    "$@" | awk -v records="$records" -v last="\"type\":\"$last_type\"" '
        { print }
        index($0, "\"type\":\"RECORD\"") { records-- }
        records <= 0 && index($0, last) { exit 1 }' && exit
    rm kill
    if [ "$victim" = runner ]; then kill -KILL $PPID; fi
    kill -KILL $$"#;

pub(super) struct Runner {
    project: Project,
    stream: String,
    records: Vec<Row>,
}

impl Runner {
    pub(super) fn new(database: &Database, method: Method) -> Self {
        let command = json!([
            "sh",
            "wrapper.sh",
            binary(&format!("source-{}", database.source_name()))
        ]);
        let project =
            Project::new(json!({"command": command, "config": database.connector(method).config()}));
        project.write("wrapper.sh", WRAPPER);
        let stream = database.stream();
        let entry = match method.cursor() {
            Some(cursor) => json!({"name": stream, "cursor": cursor}),
            None if method == Method::Overwrite => json!({"name": stream, "write": "overwrite"}),
            None => json!({"name": stream}),
        };
        project.set("streams", json!([entry]));
        Self {
            project,
            stream,
            records: Vec::new(),
        }
    }

    fn lines(&self) -> usize {
        self.project.text(&self.stream).lines().count()
    }
}

impl Pipeline for Runner {
    fn sync(&mut self, is_full: bool) -> Outcome {
        let lines_before = self.lines();
        let ended = self.project.run(if is_full { &["--full"] } else { &[] });
        let class = match ended.code {
            Some(0) => {
                return Outcome::Succeeded {
                    records: self.lines().saturating_sub(lines_before),
                };
            }
            Some(2) => ErrorClass::Config,
            Some(75) => ErrorClass::Transient,
            _ => ErrorClass::System,
        };
        Outcome::Failed {
            class,
            message: ended.stderr,
        }
    }

    fn kill(&mut self, kill: Kill) -> bool {
        let last_type = if kill.at_checkpoint { "STATE" } else { "RECORD" };
        let victim = if kill.is_abrupt { "runner" } else { "source" };
        self.project
            .write("kill", &format!("{} {last_type} {victim}\n", kill.records));
        self.project.run(&[]);
        // The wrapper removes the file when it kills.
        fs::remove_file(self.project.path("kill")).is_err()
    }

    fn refresh_catalog(&mut self) -> bool {
        false
    }

    fn clear(&mut self) {
        if self.project.path("state").exists() {
            self.project.tidemark(&["state", "delete", RECIPE]).success();
        }
        for file in self.project.files("out") {
            fs::remove_file(file).expect("remove a file of records");
        }
    }

    fn records(&mut self) -> &[Row] {
        let text = self.project.text(&self.stream);
        self.records = text
            .lines()
            .map(|line| serde_json::from_str(line).expect(line))
            .collect();
        &self.records
    }

    fn selection(&self) -> Option<Selection> {
        None
    }
}

//! The files that real dbt writes for the project in `data/dbt`, and a folder to read them from.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Connector;

/// How many assets the project has, before and after its edits.
pub const ASSETS: usize = 10;

/// dbt is slow, so it runs once for all tests.
static ARTIFACTS: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = tempfile::tempdir().expect("create a folder");
    let mut command = Command::new(python());
    command
        .args([
            tests.join("python/dbt/write_artifacts.py"),
            tests.join("data/dbt"),
        ])
        .arg(folder.path());
    let output = command.output().expect("start dbt: run `make setup`");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    let read = |file: fs::DirEntry| {
        Some((
            file.file_name().into_string().ok()?,
            fs::read_to_string(file.path()).ok()?,
        ))
    };
    fs::read_dir(&folder)
        .expect("list dbt's files")
        .flatten()
        .filter_map(read)
        .collect()
});

/// The Python that has dbt.
pub fn python() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/python-dbt/bin/python")
}

/// What dbt wrote in a step of `python/dbt/write_artifacts.py`, such as `parsed`.
pub fn artifact(step: &str) -> &'static str {
    &ARTIFACTS[&format!("{step}.json")]
}

/// An [`artifact`] after a change.
pub fn altered(step: &str, change: impl FnOnce(&mut Value)) -> String {
    let mut document = document(step);
    change(&mut document);
    document.to_string()
}

fn document(step: &str) -> Value {
    serde_json::from_str(artifact(step)).expect("JSON")
}

/// A large manifest. Each `(step, copies)` adds copies of the project at that step, one package for each.
pub fn grown(steps: &[(&str, usize)]) -> String {
    const COPIED: [&str; 6] = [
        "nodes",
        "sources",
        "exposures",
        "unit_tests",
        "parent_map",
        "child_map",
    ];
    let manifests: Vec<_> = steps
        .iter()
        .map(|(step, copies)| (document(step), *copies))
        .collect();
    let section = |(name, whole): (&String, &Value)| {
        if !COPIED.contains(&name.as_str()) {
            return format!("{}:{}", json!(name), ascii(whole));
        }
        let mut members = Vec::new();
        for (manifest, copies) in &manifests {
            let text = ascii(&manifest[name]);
            let parts: Vec<_> = text[1..text.len() - 1].split(".shop.").collect();
            let numbers = members.len()..members.len() + copies;
            members.extend(numbers.map(|number| parts.join(&format!(".shop{number}."))));
        }
        format!("{}:{{{}}}", json!(name), members.join(","))
    };
    let sections: Vec<_> = manifests[0]
        .0
        .as_object()
        .expect("an object")
        .iter()
        .map(section)
        .collect();
    format!("{{{}}}", sections.join(","))
}

/// Escapes non-ASCII text as dbt does. One bare emoji would make Python use four bytes for every character.
fn ascii(value: &Value) -> String {
    let escape = |unit: u16| {
        if unit < 128 {
            char::from(unit as u8).into()
        } else {
            format!("\\u{unit:04x}")
        }
    };
    value.to_string().encode_utf16().map(escape).collect()
}

/// A folder like dbt's `target`.
pub struct Target(TempDir);

impl Target {
    pub fn new(manifest: impl AsRef<[u8]>) -> Self {
        let target = Self(tempfile::tempdir().expect("create a folder"));
        target.write("manifest", manifest);
        target
    }

    /// Writes `manifest` or `catalog`, and returns the file's path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).expect("write a file");
        self.path(name)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}.json", self.0.path().display())
    }

    /// A connector that reads the manifest.
    pub fn connector(&self) -> Connector {
        Connector::new("source-dbt", json!({"manifest": self.path("manifest")}))
    }
}

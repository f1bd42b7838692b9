//! What later versions keep: the command lines, and all state that an earlier version saved.

mod connectors;
mod help;
mod projects;
mod resume;
mod singer;
mod stores;

use std::path::Path;
use std::{env, fs};

use integration_tests::report_not_run;
use serde_json::Value;

/// Every version's fixture of this name. Under `WRITE_FIXTURES`, this version's is made if it has none, and is
/// left for the next run to test, which has new servers.
fn fixtures(name: &str, make: impl FnOnce() -> Value) -> Vec<Value> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("data/compatibility");
    let file = format!("{name}.json");
    let own = root.join(env!("CARGO_PKG_VERSION")).join(&file);
    if env::var_os("WRITE_FIXTURES").is_some() && !own.exists() {
        fs::create_dir_all(own.parent().unwrap()).unwrap();
        fs::write(own, format!("{:#}\n", make())).unwrap();
        report_not_run("a second run without WRITE_FIXTURES");
        return Vec::new();
    }
    assert!(
        own.exists(),
        "this version has no {file}: see docs/reference/compatibility.md"
    );
    let paths = fs::read_dir(root)
        .unwrap()
        .map(|version| version.unwrap().path().join(&file));
    let load = |path| serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    paths.filter(|path| path.exists()).map(load).collect()
}

//! Files that the binaries' own output must equal, so that every change to it shows in a diff.

use std::path::Path;
use std::{env, fs};

/// `path` starts at this crate. Under `make specs`, the file is rewritten first.
#[track_caller]
pub(crate) fn assert_equals_checked_in(path: &str, expected: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if env::var_os("REWRITE_SPECS").is_some() {
        fs::write(&file, expected).unwrap();
    }
    let is_equal = fs::read_to_string(&file).is_ok_and(|copy| copy == expected);
    assert!(
        is_equal,
        "{path} is out of date: run `make specs` and review the diff"
    );
}

//! The copies put every change to a command or a flag into a diff.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use integration_tests::binary;

const PROGRAMS: &str = "tidemark source-bigquery source-confluence source-dbt source-github source-kafka \
                        source-mysql source-notion source-postgres";

/// The help of a command, and then of every command below it.
fn help(program: &str, words: &[&str]) -> String {
    let output = Command::new(binary(program))
        .args(words)
        .arg("--help")
        .env_clear()
        .output()
        .unwrap();
    assert!(output.status.success(), "{program} {words:?}: {output:?}");
    let own = String::from_utf8(output.stdout).unwrap();
    let listed = own
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let below: String = names
        .filter(|name| !matches!(*name, "" | "help"))
        .map(|name| help(program, &[words, &[name]].concat()))
        .collect();
    format!(
        "$ {} --help\n{own}\n{below}",
        [&[program], words].concat().join(" ")
    )
}

#[test]
fn each_help_equals_its_checked_in_copy() {
    for program in PROGRAMS.split(' ') {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("data/help/{program}.txt"));
        let printed = format!("{}\n", help(program, &[]).trim_end());
        if env::var_os("REWRITE_SPECS").is_some() {
            fs::write(&path, &printed).unwrap();
        }
        let is_equal = fs::read_to_string(&path).is_ok_and(|copy| copy == printed);
        assert!(
            is_equal,
            "the help differs from {}: run `make specs` and review the diff",
            path.display()
        );
    }
}

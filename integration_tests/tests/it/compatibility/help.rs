//! The copies put every change to a command or a flag into a diff.

use std::process::Command;

use integration_tests::binary;

use crate::checked_in::assert_equals_checked_in;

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
        let printed = format!("{}\n", help(program, &[]).trim_end());
        assert_equals_checked_in(&format!("data/help/{program}.txt"), &printed);
    }
}

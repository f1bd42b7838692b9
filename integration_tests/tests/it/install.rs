//! The archive that `make dist` builds, used without the checkout and without Rust.

use std::fs;
use std::path::Path;
use std::process::Command;

use integration_tests::binary;
use integration_tests::harness::runner::{Ended, Project, RECIPE, Spawned};
use integration_tests::servers::postgres::{Database, PASSWORD};

use crate::image::{connectors, stdout_of};

/// Prints what bash offers after `PROGRAM COMMAND --`.
const PRESS_TAB: &str = r#"
    source "completions/bash/$0"
    COMP_WORDS=("$0" "$1" --) COMP_CWORD=2
    "$(complete -p "$0" | sed 's/.* -F \([^ ]*\).*/\1/')" "$0" -- "$1"
    echo "${COMPREPLY[@]}""#;

/// Packs the binaries of a folder into the project's folder.
fn dist(project: &Project, binaries: &Path) -> Command {
    let mut command = project.command(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/dist.sh"));
    command.arg(env!("CARGO_PKG_VERSION")).arg(binaries).arg(".");
    // The notices come from Cargo's and rustup's folders, which the project's empty home would hide.
    command.envs(
        std::env::vars()
            .filter(|(name, _)| name == "HOME" || name.starts_with("CARGO_") || name.starts_with("RUSTUP_")),
    );
    command
}

/// Runs the unpacked `tidemark` with nothing else on the `PATH`.
fn installed(project: &Project, arguments: &[&str]) -> Ended {
    let mut command = project.command(project.path("bin/tidemark"));
    Spawned::start(command.env("PATH", project.path("bin")).args(arguments)).wait()
}

#[test]
fn the_archive_is_complete_and_runs_a_sync() {
    let project = Project::default().with_env("SOURCE_PASSWORD", PASSWORD);
    let archive = stdout_of(&mut dist(&project, binary("tidemark").parent().unwrap()));
    stdout_of(
        project
            .command("tar")
            .args(["--extract", "--strip-components=1", "--file", archive.trim()]),
    );

    let verified = stdout_of(
        project
            .command("sha256sum")
            .args(["--check", "--strict", "SHA256SUMS"]),
    );
    let is_verified = |file: &str| verified.lines().any(|line| line == format!("{file}: OK"));
    for file in [
        "CHANGELOG.md",
        "LICENSE",
        "THIRD-PARTY-NOTICES",
        "docs/reference/runner.md",
    ] {
        assert!(is_verified(file), "{file}: {verified}");
    }
    assert!(!project.path("deploy/dist.sh").exists());
    assert!(!project.path("deploy/notices.sh").exists());

    let notices = project.read("THIRD-PARTY-NOTICES");
    // The introduction names these libraries too, so look for their entries in the list.
    for entry in ["\nglibc (", "\nOpenSSL (", " librdkafka/LICENSE: ", "\nrustls "] {
        assert!(notices.contains(entry), "the notices lack {entry:?}");
    }
    for unwanted in ["testcontainers", "/registry/src/"] {
        assert!(!notices.contains(unwanted), "the notices hold {unwanted:?}");
    }

    for name in connectors().into_iter().chain(["tidemark".into()]) {
        assert!(is_verified(&format!("bin/{name}")), "{name}: {verified}");
        for script in [
            format!("bash/{name}"),
            format!("fish/{name}.fish"),
            format!("zsh/_{name}"),
        ] {
            let script = format!("completions/{script}");
            assert!(
                is_verified(&script) && project.read(&script).contains(&name),
                "{script}"
            );
        }
        let (command, flag) = if name == "tidemark" {
            ("run", "--stream")
        } else {
            ("read", "--state")
        };
        let offered = stdout_of(
            project
                .command("bash")
                .args(["-e", "-c", PRESS_TAB, &name, command]),
        );
        assert!(offered.contains(flag), "{name}: {offered}");
    }

    let database = Database::new(
        "CREATE TABLE orders (id integer PRIMARY KEY, updated_at timestamptz);
         INSERT INTO orders VALUES (1, '2024-01-01'), (2, '2024-01-02')",
    );
    project.write("config.json", &database.config().to_string());
    let init = ["init", RECIPE, "--source", "postgres", "--config", "config.json"];
    let mistaken = [&init[..], &["--set", "port=x"]].concat();
    installed(&project, &mistaken).exits(2, "The config of source-postgres: `port`");
    installed(&project, &init).success();
    installed(&project, &["run", RECIPE]).success();
    assert_eq!(project.ids("public.orders"), [1, 2]);
    database.execute("INSERT INTO orders VALUES (3, '2024-01-03')");
    installed(&project, &["run", RECIPE]).success();
    assert_eq!(project.ids("public.orders"), [1, 2, 3]);
}

#[test]
fn a_dynamically_linked_binary_is_not_packed() {
    let project = Project::default();
    fs::copy("/bin/bash", project.path("tidemark")).unwrap();
    Spawned::start(&mut dist(&project, &project.path("")))
        .wait()
        .exits(1, "is linked dynamically");
    assert_eq!(project.files(""), [project.path("tidemark")]);
}

//! Short rounds of `make differential`.

use integration_tests::servers::mysql::Flavour;
use integration_tests::suites::differential::{self, Mode, Product, Server};

fn play_short_round(product: Product) {
    let report = differential::run(&Server::start(product), &Mode::all(product), 1..3, false);
    println!("{report}");
    assert!(!report.found_faults() && !report.cleared_too_often(), "{report}");
    assert!(report.had_kills_and_quiet_syncs(), "the round was idle\n{report}");
}

#[test]
fn random_scripts_leave_a_right_copy_of_postgres() {
    play_short_round(Product::Postgres);
}

#[test]
fn random_scripts_leave_a_right_copy_of_mysql() {
    if Flavour::MySql.is_available() {
        play_short_round(Product::MySql);
    }
}

#[test]
fn random_scripts_leave_a_right_copy_of_mariadb() {
    play_short_round(Product::MariaDb);
}

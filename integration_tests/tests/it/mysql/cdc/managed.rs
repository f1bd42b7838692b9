//! Managed services, imitated by local servers with each service's folder, version, tables and procedure.

use integration_tests::Connector;
use integration_tests::servers::mysql::{Flavour, READER, Server, on_both};

use super::fixtures::{Capture, TWO_ROWS};
use super::positions::purge;

const KEEP_A_WEEK: &str = "CALL mysql.rds_set_configuration('binlog retention hours', 168)";

/// Restarts a server as if it were installed in Amazon's folder, with Amazon's tables and default retention.
fn imitate_amazon(server: &Server, folder: &str) {
    server.stop();
    server.sandbox().sh(&format!(
        "mkdir -p rdsdbbin/{folder}; ln -s \"$(sed -n 's/^basedir = //p' my.cnf)\"/* rdsdbbin/{folder}
         printf '\\nbasedir = %s\\n' \"$PWD/rdsdbbin/{folder}\" >> my.cnf"
    ));
    server.start();
    server.session("mysql").execute(
        "CREATE TABLE rds_configuration (name varchar(100) PRIMARY KEY, value varchar(100));
         INSERT INTO rds_configuration VALUES ('binlog retention hours', NULL);
         CREATE TABLE rds_heartbeat2 (id int PRIMARY KEY, value bigint);
         CREATE TABLE rds_sysinfo (name varchar(25), value varchar(50));
         CREATE PROCEDURE rds_set_configuration(setting text, hours int)
           UPDATE rds_configuration SET value = hours WHERE name = setting",
    );
}

/// Requires that `check` fails with these words, and with no statement that needs SUPER.
#[track_caller]
fn assert_remedies(connector: &Connector, words: &[&str]) {
    let message = connector.check().unwrap_err();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "{words:?} are not all in: {message}"
    );
    assert!(
        !message.contains("SET PERSIST") && !message.contains("SET GLOBAL"),
        "{message}"
    );
}

#[track_caller]
fn assert_passes_with_warning(connector: &Connector, words: &[&str]) {
    assert_eq!(connector.check(), Ok(()));
    connector.run_with_config(&["check"]).assert_warning(words);
}

fn rds_has_its_retention_checked_and_its_heartbeat_ignored(flavour: Flavour) {
    let server = Server::binlog_builder(flavour).start();
    imitate_amazon(&server, "mysql-8.4.3.R1");
    let mut t = Capture::new(&server, TWO_ROWS);
    let connector = t.follower.connector.clone();
    let grant = format!("GRANT SELECT ON mysql.rds_configuration TO '{READER}'@'%'");
    assert_passes_with_warning(&connector, &[KEEP_A_WEEK, &grant]);

    t.db.execute("UPDATE t SET note = 'purged'; FLUSH BINARY LOGS");
    purge(&t.db);
    assert_remedies(
        &connector,
        &["last hour", KEEP_A_WEEK, &grant, "for up to an hour after"],
    );
    t.assert_lost(&[KEEP_A_WEEK]);
    t.db.execute(&grant);
    assert_remedies(&connector, &["as soon as it can", KEEP_A_WEEK]);
    t.db.execute(&KEEP_A_WEEK.replace("168", "2"));
    assert_passes_with_warning(&connector, &["only 7200 seconds", KEEP_A_WEEK]);
    t.db.execute(KEEP_A_WEEK);
    assert_eq!(connector.check(), Ok(()));
    assert_eq!(connector.run_with_config(&["check"]).logs("WARN"), [""; 0]);

    let rdsadmin = server.session("mysql");
    let heartbeat = "SET binlog_format = STATEMENT;
        INSERT INTO mysql.rds_heartbeat2(id, value) values (1,1393029075007) ON DUPLICATE KEY UPDATE value = 1393029075007;
        DELETE FROM mysql.rds_sysinfo where name = 'innodb_txn_key';
        INSERT INTO rds_sysinfo(name, value) values ('innodb_txn_key','Thu Jan 01 00:00:00 UTC 2026');
        FLUSH BINARY LOGS";
    rdsadmin.execute(heartbeat);
    t.db.execute("DELETE FROM t WHERE id = 1");
    rdsadmin.execute(heartbeat);
    assert_eq!(t.assert_sends(&["deleted 1"]).logs("WARN"), [""; 0]);
    rdsadmin.execute(heartbeat);
    let idle = t.assert_sends(&[]);
    assert!(
        idle.state().to_string().contains(&t.db.binlog_end().0),
        "the position stayed behind\n{idle}"
    );

    t.db.execute("SET GLOBAL binlog_format = MIXED");
    let words = ["`binlog_format` to ROW in the DB parameter group"];
    assert_remedies(&connector, &words);
    t.follower.read().assert_error("config_error", &words);
}

fn rds_and_aurora_get_their_own_remedy_for_a_binlog_that_is_off(flavour: Flavour) {
    let (folder, remedy) = match flavour {
        Flavour::MySql => (
            "oscar-8.0.mysql_aurora.3.08.0",
            "ROW in the DB cluster parameter group",
        ),
        Flavour::MariaDb => ("mariadb-10.11.9.R1", "automated backups"),
    };
    let server = Server::builder(flavour).start();
    imitate_amazon(&server, folder);
    assert_remedies(
        &server.database_with(TWO_ROWS).cdc_connector(),
        &["The binlog is off", remedy],
    );
}

on_both!(
    rds_has_its_retention_checked_and_its_heartbeat_ignored,
    rds_and_aurora_get_their_own_remedy_for_a_binlog_that_is_off
);

// Only MariaDB can be told what version to report.

#[test]
fn azure_keeps_no_binlog_at_zero_seconds() {
    let server = Server::binlog_builder(Flavour::MariaDb)
        .setting("version", "10.11.9-MariaDB-azure")
        .start();
    let db = server.database_with(TWO_ROWS);
    db.execute("SET GLOBAL binlog_expire_logs_seconds = 0, GLOBAL binlog_row_image = MINIMAL");
    let words = [
        "server parameter `binlog_expire_logs_seconds`",
        "server parameter `binlog_row_image` to FULL",
    ];
    assert_remedies(&db.cdc_connector(), &words);
    db.execute("SET GLOBAL binlog_expire_logs_seconds = 604800, GLOBAL binlog_row_image = FULL");
    assert_eq!(db.cdc_connector().check(), Ok(()));
}

#[test]
fn the_remedies_for_cloud_sql_name_its_flags() {
    let server = Server::builder(Flavour::MariaDb)
        .setting("version", "10.11.9-MariaDB-google")
        .start();
    let db = server.database_with(TWO_ROWS);
    db.execute("SET GLOBAL binlog_expire_logs_seconds = 600, GLOBAL binlog_row_image = MINIMAL");
    assert_remedies(
        &db.cdc_connector(),
        &["--enable-bin-log", "database flag `binlog_row_image` to FULL"],
    );
    db.cdc_connector()
        .run_with_config(&["check"])
        .assert_warning(&["flag `binlog_expire_logs_seconds`"]);
}

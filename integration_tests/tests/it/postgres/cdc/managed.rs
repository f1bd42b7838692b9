//! A local server with the roles and functions by which each managed service is recognised.

use integration_tests::servers::postgres::{READER, Server};

use super::{T, THREE_ROWS};

const AURORA: &str = "CREATE FUNCTION aurora_version() RETURNS text LANGUAGE sql AS 'SELECT ''16.4.0'''";

#[test]
fn each_service_is_given_the_remedies_that_work_there() {
    let server = Server::builder()
        .setting("wal_level", "replica")
        .setting("max_replication_slots", "0");
    let db = server.start().database();
    db.execute(THREE_ROWS);
    let connector = db.cdc_connector().with("username", READER);
    let streams = [connector.discover().by_own_cursor(T)];
    let (grant, alter) = (
        "GRANT rds_replication TO \"reader\";",
        "ALTER ROLE \"reader\" REPLICATION;",
    );
    for (role, more, settings, login) in [
        (
            "cloudsqlsuperuser",
            "",
            [
                "flag `cloudsql.logical_decoding` to on",
                "flag `max_replication_slots`",
            ],
            alter,
        ),
        (
            "azure_pg_admin",
            "",
            [
                "parameter `wal_level` to logical",
                "parameter `max_replication_slots`",
            ],
            alter,
        ),
        (
            "rds_superuser",
            "",
            ["`rds.logical_replication` to 1", "DB parameter group"],
            grant,
        ),
        (
            "rds_superuser",
            AURORA,
            ["`rds.logical_replication` to 1", "DB cluster parameter group"],
            grant,
        ),
    ] {
        db.execute(&format!("CREATE ROLE {role}; {more}"));
        let message = connector.check().unwrap_err();
        assert!(
            settings
                .iter()
                .chain([&login])
                .all(|words| message.contains(words)),
            "{message}"
        );
        assert!(!message.contains("ALTER SYSTEM"), "{message}");
        assert_eq!(message.contains("ALTER ROLE"), login == alter, "{message}");
        connector
            .read(&streams, None)
            .assert_error("config_error", &settings);
        db.execute(&format!("DROP ROLE {role}"));
    }
}

#[test]
fn an_aurora_reader_is_refused() {
    let db = Server::builder().start().database();
    db.execute(&format!("CREATE ROLE rds_superuser; {AURORA}"));
    let reader = db.server().standby();
    reader.catch_up_with(db.server());
    let message = db
        .cdc_connector()
        .with("port", reader.port().host)
        .check()
        .unwrap_err();
    assert!(message.contains("writer endpoint"), "{message}");
}

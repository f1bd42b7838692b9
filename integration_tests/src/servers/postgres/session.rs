use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::{PASSWORD, SUPERUSER};

pub type Session = crate::Session<sqlx::Postgres>;

impl Session {
    pub(super) fn connect(port: u16, database: &str) -> Self {
        Self::try_connect(port, database).expect("connect to Postgres")
    }

    pub(super) fn try_connect(port: u16, database: &str) -> Result<Self, sqlx::Error> {
        let options = PgConnectOptions::new_without_pgpass()
            .host("127.0.0.1")
            .port(port)
            .username(SUPERUSER)
            .password(PASSWORD)
            .database(database)
            .ssl_mode(PgSslMode::Disable)
            .application_name("test");
        Self::open(&options)
    }
}

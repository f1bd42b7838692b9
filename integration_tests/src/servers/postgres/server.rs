use std::sync::{Arc, LazyLock};

use super::{Database, Session};
use crate::harness::server_image::debian_server_available;
use crate::servers::builder::Builder;
use crate::{Port, Sandbox, ServerImage};

pub const SUPERUSER: &str = "postgres";
/// The connectors' role. It may only SELECT, from whatever the superuser creates.
pub const READER: &str = "reader";
/// A member of [`READER`] that may also read a replication slot.
pub const REPLICATOR: &str = "replicator";
/// The password of every role.
pub const PASSWORD: &str = "tide-s3cret";

const PRIMARY_PORT: u16 = 5432;
const STANDBY_PORT: u16 = 5433;

const SETTINGS: &str = "
wal_level = logical
max_prepared_transactions = 20
max_connections = 200
max_replication_slots = 100
max_wal_senders = 100
password_encryption = 'scram-sha-256'
timezone = 'UTC'
fsync = off
full_page_writes = off
max_wal_size = 256MB
";

static IMAGE: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("postgres"));
static TIMESCALE_IMAGE: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("timescale"));

/// The `pg_hba.conf` lines for every role but the superuser, whom the harness needs.
pub struct Hba(String);

pub type ServerBuilder = Builder<Hba>;

impl ServerBuilder {
    /// Replaces the `pg_hba.conf` lines for every role but the superuser.
    pub fn hba(mut self, lines: &str) -> Self {
        self.own = Hba(lines.into());
        self
    }

    pub fn start(self) -> Server {
        self.start_from(&IMAGE)
    }

    fn start_from(mut self, image: &ServerImage) -> Server {
        self.sandbox.ports.extend([PRIMARY_PORT, STANDBY_PORT]);
        let sandbox = Arc::new(Sandbox::start(image, &self.sandbox));
        let server = Server {
            port: sandbox.port(PRIMARY_PORT),
            data_dir: "primary",
            sandbox,
        };
        let sandbox = server.sandbox();
        let address = sandbox.listen_address();
        let dir = sandbox.dir();
        let settings = &self.settings;
        let Hba(hba) = &self.own;
        sandbox.sh(&format!(
            "echo {PASSWORD} > password
initdb -D primary -U {SUPERUSER} --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync
cat >> primary/postgresql.conf <<'END'
listen_addresses = '{address}'
unix_socket_directories = '{dir}'
{SETTINGS}{settings}END
cat > primary/pg_hba.conf <<'END'
local all,replication all trust
host all,replication {SUPERUSER} all scram-sha-256
{hba}
END"
        ));
        for (name, content) in &self.files {
            sandbox.write(&format!("primary/{name}"), content);
        }
        server.start();
        server.session("postgres").execute(&format!(
            "CREATE ROLE {READER} LOGIN PASSWORD '{PASSWORD}';
             CREATE ROLE {REPLICATOR} LOGIN REPLICATION PASSWORD '{PASSWORD}' IN ROLE {READER}"
        ));
        server
    }
}

/// A running server. Stops when its last clone, database and standby are dropped.
#[derive(Clone)]
pub struct Server {
    sandbox: Arc<Sandbox>,
    data_dir: &'static str,
    port: Port,
}

impl Server {
    /// The server that the tests of this process share. Do not change its settings.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(|| Server::builder().start());
        &SHARED
    }

    /// The shared server with TimescaleDB. Where that server cannot run, reports the test as not run.
    pub fn timescale() -> Option<&'static Self> {
        static SHARED: LazyLock<Server> = LazyLock::new(|| {
            Server::builder()
                .setting("shared_preload_libraries", "timescaledb")
                .setting("timescaledb.telemetry_level", "off")
                .setting("timescaledb.max_background_workers", "0")
                .start_from(&TIMESCALE_IMAGE)
        });
        debian_server_available("TimescaleDB").then(|| &*SHARED)
    }

    pub fn builder() -> ServerBuilder {
        Builder::new(Hba("host all all all scram-sha-256".to_owned()))
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn port(&self) -> Port {
        self.port
    }

    /// The data directory, relative to where the sandbox's scripts start.
    pub fn data_dir(&self) -> &str {
        self.data_dir
    }

    pub fn major_version(&self) -> u32 {
        self.session("postgres").value::<u32>("SHOW server_version_num") / 10_000
    }

    /// Creates an empty database.
    pub fn database(&self) -> Database {
        self.database_with("")
    }

    /// Creates a database with options of `CREATE DATABASE`, such as `ENCODING 'LATIN1'`.
    pub fn database_with(&self, options: &str) -> Database {
        Database::create(self, options)
    }

    /// Connects as the superuser.
    pub fn session(&self, database: &str) -> Session {
        Session::connect(self.port.host, database)
    }

    /// Starts a stopped server on the port it had, and waits until it takes connections.
    pub fn start(&self) {
        let dir = self.data_dir;
        let port = self.port.inside;
        self.sandbox.sh(&format!(
            "pg_ctl start -D {dir} -o '-p {port}' -l {dir}.log || {{ cat {dir}.log; exit 1; }}"
        ));
    }

    /// Shuts down cleanly, as `pg_resetwal` requires.
    pub fn stop(&self) {
        self.pg_ctl("stop -m fast");
    }

    /// Stops with no checkpoint, so that the next start is a crash recovery.
    pub fn crash(&self) {
        self.pg_ctl("stop -m immediate");
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Starts a streaming standby with the same settings. A server can have only one standby.
    pub fn standby(&self) -> Self {
        let dir = self.sandbox.dir();
        let port = self.port.inside;
        self.sandbox.sh(&format!(
            "pg_basebackup -h '{dir}' -p {port} -U {SUPERUSER} -D standby -R -c fast --no-sync"
        ));
        let standby = Self {
            data_dir: "standby",
            port: self.sandbox.port(STANDBY_PORT),
            ..self.clone()
        };
        standby.start();
        standby
    }

    /// Waits until this standby has replayed all that `primary` has written.
    pub fn catch_up_with(&self, primary: &Self) {
        let position: String = primary.session("postgres").value("SELECT pg_current_wal_lsn()");
        let session = self.session("postgres");
        let replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        crate::wait_until("the standby has caught up", || session.holds(&replayed));
    }

    pub fn promote(&self) {
        self.pg_ctl("promote");
    }

    /// The server's log so far.
    pub fn log(&self) -> String {
        self.sandbox.sh(&format!("cat {}.log", self.data_dir))
    }

    fn pg_ctl(&self, arguments: &str) {
        self.sandbox
            .sh(&format!("pg_ctl -D {} {arguments}", self.data_dir));
    }
}

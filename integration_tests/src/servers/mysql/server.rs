use std::sync::{Arc, LazyLock};

use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::{Database, Flavour, PASSWORD, Session};
use crate::servers::builder::Builder;
use crate::{Port, Sandbox, wait_until};

pub const SUPERUSER: &str = "admin";
/// The connectors' user. It has PROCESS, the REPLICATION privileges, and SELECT on every [`Database`].
pub const READER: &str = "reader";

const PORT: u16 = 3306;

/// A commit reaches the operating system and no further, which is enough to survive [`Server::crash`].
const SETTINGS: &str = "
innodb_flush_log_at_trx_commit = 2
innodb_flush_method = nosync
innodb_doublewrite = 0
innodb_use_native_aio = 0
innodb_buffer_pool_size = 64M
performance_schema = OFF
skip_log_bin
skip_name_resolve
port_open_timeout = 10
max_connections = 200
max_connect_errors = 1000000
character_set_server = utf8mb4
default_time_zone = '+00:00'
";

pub type ServerBuilder = Builder<Flavour>;

impl ServerBuilder {
    pub fn start(mut self) -> Server {
        self.sandbox.ports.push(PORT);
        let sandbox = Arc::new(Sandbox::start(self.own.image(), &self.sandbox));
        let address = sandbox.listen_address();
        let dir = sandbox.dir();
        let port = sandbox.port(PORT);
        let own = match self.own {
            Flavour::MySql => "mysqlx = OFF\ninnodb_redo_log_capacity = 32M",
            Flavour::MariaDb => "debug_no_sync\ninnodb_log_file_size = 32M",
        };
        sandbox.sh(&format!(
            "base=$(dirname \"$(dirname \"$(command -v mysqld)\")\")
cp -R \"$base/data\" data
rm -f data/auto.cnf # Or every server would have the same UUID.
cat > users.sql <<'END'
SET sql_log_bin = 0;
CREATE USER IF NOT EXISTS {SUPERUSER} IDENTIFIED BY '{PASSWORD}', {READER} IDENTIFIED BY '{PASSWORD}';
GRANT ALL ON *.* TO {SUPERUSER} WITH GRANT OPTION;
GRANT PROCESS, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {READER};
END
printf '%s\\n' [mysqld] \"basedir = $base\" \"lc_messages_dir = $(dirname \"$(find \"$base/share/\" -name english)\")\" > my.cnf
cat >> my.cnf <<'END'
datadir = {dir}/data
tmpdir = {dir}
secure_file_priv = {dir}
socket = {dir}/mysqld.sock
pid_file = {dir}/mysqld.pid
init_file = {dir}/users.sql
bind_address = {address}
port = {}
{own}{SETTINGS}{}END",
            port.inside, self.settings
        ));
        for (name, content) in &self.files {
            sandbox.write(&format!("data/{name}"), content);
        }
        let server = Server {
            flavour: self.own,
            sandbox,
            port,
        };
        server.start();
        // Otherwise a restart would undo a test's changes to these users.
        server.sandbox.write("users.sql", "");
        server
    }
}

/// A running server. Stops when its last clone and database are dropped.
#[derive(Clone)]
pub struct Server {
    flavour: Flavour,
    sandbox: Arc<Sandbox>,
    port: Port,
}

impl Server {
    /// The server of this flavour that the tests of this process share. Do not change its settings.
    pub fn shared(flavour: Flavour) -> &'static Self {
        static MYSQL: LazyLock<Server> = LazyLock::new(|| Server::builder(Flavour::MySql).start());
        static MARIADB: LazyLock<Server> = LazyLock::new(|| Server::builder(Flavour::MariaDb).start());
        match flavour {
            Flavour::MySql => &MYSQL,
            Flavour::MariaDb => &MARIADB,
        }
    }

    pub fn builder(flavour: Flavour) -> ServerBuilder {
        Builder::new(flavour)
    }

    pub fn flavour(&self) -> Flavour {
        self.flavour
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn port(&self) -> Port {
        self.port
    }

    /// The major and minor version, such as `(8, 4)`.
    pub fn version(&self) -> (u32, u32) {
        let version: String = self.session("mysql").value("SELECT version()");
        let mut numbers = version
            .split('.')
            .map(|number| number.parse().expect("a version number"));
        (
            numbers.next().expect("a major version"),
            numbers.next().expect("a minor version"),
        )
    }

    /// Creates an empty database.
    pub fn database(&self) -> Database {
        Database::create(self)
    }

    /// Connects as the superuser.
    pub fn session(&self, database: &str) -> Session {
        self.try_session(database).expect("connect to MySQL")
    }

    /// Uses TLS only if the server requires it.
    pub(super) fn try_session(&self, database: &str) -> Result<Session, sqlx::Error> {
        let options = MySqlConnectOptions::new()
            .host("127.0.0.1")
            .port(self.port.host)
            .username(SUPERUSER)
            .password(PASSWORD)
            .database(database);
        Session::open(&options.clone().ssl_mode(MySqlSslMode::Disabled)).or_else(|error| match error {
            sqlx::Error::Database(_) => Session::open(&options.ssl_mode(MySqlSslMode::Preferred)),
            _ => Err(error),
        })
    }

    /// Starts a stopped server on the port it had, and waits until it takes connections.
    pub fn start(&self) {
        self.sandbox.sh(r#": > mysqld.log
            mysqld --defaults-file="$PWD/my.cnf" < /dev/null >> mysqld.log 2>&1 &
# The clean-up kills jobs. A mysqld that is asked to shut down spins for ever once its folder is gone.
            echo $! > mysqld.job
            until grep -q 'ready for connections' mysqld.log; do
                kill -0 $! || { cat mysqld.log; exit 1; }
                sleep 0.05
            done"#);
        wait_until("the server takes connections", || {
            self.try_session("mysql").is_ok()
        });
    }

    pub fn stop(&self) {
        self.end_with("TERM");
    }

    /// Stops with no warning, so that the next start is a crash recovery.
    pub fn crash(&self) {
        self.end_with("KILL");
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// The server's log since its last start.
    pub fn log(&self) -> String {
        self.sandbox.sh("cat mysqld.log")
    }

    fn end_with(&self, signal: &str) {
        self.sandbox.end("mysqld.pid", signal);
        self.sandbox.sh("rm -f mysqld.sock.lock");
    }
}

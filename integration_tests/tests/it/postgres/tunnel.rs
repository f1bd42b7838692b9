//! The SSH tunnel, against OpenSSH.

use std::net::TcpListener;
use std::sync::LazyLock;

use integration_tests::servers::postgres::{Database, Server};
use integration_tests::{Connector, docker_available, report_not_run, wait_until};
use serde_json::{Value, json};

use super::certificates::{tls_server, trusting};
use super::connection::{SESSION, assert_refused, closed_port, session};
use super::fixtures::{CONNECTOR_SESSIONS, Gate, MANY, assert_each_once, many_rows};

const BY_KEY: u16 = 2201;
const BY_PASSWORD: u16 = 2202;
const BY_PROMPT: u16 = 2203;
/// A port that is reserved for this server, but that nothing listens on.
const UNUSED: u16 = 2204;

const KEYS: &str = r#"
key() { name=$1; shift; ssh-keygen -q -N '' -f $name "$@"; }
for type in ed25519 ecdsa rsa; do key host_$type -t $type; key id_$type -t $type; done
key id_pkcs1 -t rsa -b 2048 -m PEM
key id_pkcs8 -t rsa -b 2048 -m PKCS8
key id_sec1 -t ecdsa -b 384 -m PEM
key id_ecdsa_pkcs8 -t ecdsa -m PKCS8
key restricted -t ed25519
key stranger -t ed25519
key locked -t ed25519 -N s3cret
cat id_*.pub > authorized_keys
echo "restrict $(cat restricted.pub)" >> authorized_keys
"#;

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let server = tls_server("server")
        .port(BY_KEY)
        .port(BY_PASSWORD)
        .port(BY_PROMPT)
        .port(UNUSED)
        .start();
    server.sandbox().sh(KEYS);
    server
        .sandbox()
        .sh(&sshd(&server, BY_KEY, "AuthenticationMethods publickey"));
    server
});

/// sshd logs in real accounts, so it runs only in a container. CI does not allow a missing engine.
pub(crate) fn lacks_docker() -> bool {
    if !docker_available() {
        report_not_run("Docker");
    }
    !docker_available()
}

/// A script that starts sshd and waits until it listens.
fn sshd(server: &Server, declared: u16, settings: &str) -> String {
    let sandbox = server.sandbox();
    let (dir, address, port) = (
        sandbox.dir(),
        sandbox.listen_address(),
        sandbox.port(declared).inside,
    );
    format!(
        "cat > sshd{port}.conf <<END
ListenAddress {address}:{port}
HostKey {dir}/host_ed25519
HostKey {dir}/host_ecdsa
HostKey {dir}/host_rsa
AuthorizedKeysFile {dir}/authorized_keys
PidFile {dir}/sshd{port}.pid
StrictModes no
MaxStartups 100
{settings}
END
# Newer versions shut out an address whose logins keep failing, as these tests' do.
sshd=\"$(command -v sshd) -f {dir}/sshd{port}.conf\"
if $sshd -t -o PerSourcePenalties=no; then sshd=\"$sshd -o PerSourcePenalties=no\"; fi
$sshd -D -E {dir}/sshd{port}.log </dev/null >/dev/null 2>&1 &
until [ -s sshd{port}.pid ]; do kill -0 $! || {{ cat sshd{port}.log; exit 1; }}; sleep 0.1; done"
    )
}

fn sh(script: &str) -> String {
    SERVER.sandbox().sh(script)
}

pub(crate) fn by_key(file: &str) -> Value {
    json!({
        "tunnel_method": "SSH_KEY_AUTH",
        "tunnel_host": "127.0.0.1",
        "tunnel_port": SERVER.sandbox().port(BY_KEY).host,
        "tunnel_user": "server",
        "ssh_key": sh(&format!("cat {file}")),
    })
}

fn changed(key: &str, value: impl Into<Value>) -> Value {
    let mut tunnel = by_key("id_ed25519");
    tunnel[key] = value.into();
    tunnel
}

pub(crate) fn database(setup: &str) -> Database {
    let db = SERVER.database();
    db.execute(setup);
    db
}

/// The database's port is the one that the SSH server sees.
fn through(db: &Database, tunnel: Value) -> Connector {
    db.connector()
        .with("port", SERVER.port().inside)
        .with("tunnel_method", tunnel)
}

#[test]
fn each_form_of_key_logs_in() {
    if lacks_docker() {
        return;
    }
    let db = database(SESSION);
    for form in ["ed25519", "ecdsa", "rsa", "pkcs1", "pkcs8", "sec1", "ecdsa_pkcs8"] {
        assert_eq!(
            through(&db, by_key(&format!("id_{form}"))).check(),
            Ok(()),
            "{form}"
        );
    }
    let one_line = sh("cat id_rsa").replace('\n', " ");
    assert_eq!(through(&db, changed("ssh_key", one_line)).check(), Ok(()));
}

#[test]
fn a_password_logs_in_directly_or_at_a_prompt() {
    if lacks_docker() {
        return;
    }
    let sandbox = SERVER.sandbox();
    sandbox.sh_as_root(
        r#"sed -i "s|^server:[^:]*|server:$(openssl passwd -6 ssh-s3cret)|" /etc/shadow
           printf '%s required pam_unix.so nodelay\n' auth account session | tee /etc/pam.d/other > /etc/pam.d/sshd"#,
    );
    let db = database(SESSION);
    for (port, settings) in [
        (BY_PASSWORD, "AuthenticationMethods password"),
        (
            BY_PROMPT,
            "AuthenticationMethods keyboard-interactive\nUsePAM yes",
        ),
    ] {
        sandbox.sh_as_root(&sshd(&SERVER, port, settings));
        let with = |password| {
            let tunnel = json!({
                "tunnel_method": "SSH_PASSWORD_AUTH",
                "tunnel_host": "127.0.0.1",
                "tunnel_port": sandbox.port(port).host,
                "tunnel_user": "server",
                "tunnel_user_password": password,
            });
            through(&db, tunnel)
        };
        assert_eq!(session(&with("ssh-s3cret"))["ssl"], true);
        assert_refused(
            &with("wrong-s3cret"),
            "config",
            &["SSH server", "tunnel_user_password"],
        );
    }
}

#[test]
fn any_of_the_servers_host_keys_can_be_pinned() {
    if lacks_docker() {
        return;
    }
    let db = database(SESSION);
    let pinning = |pin: &str| through(&db, changed("tunnel_host_key", pin));
    let fingerprint = |key| {
        sh(&format!("ssh-keygen -lf {key}.pub"))
            .split(' ')
            .nth(1)
            .unwrap()
            .to_owned()
    };
    for key in ["host_ed25519", "host_ecdsa", "host_rsa"] {
        let line = sh(&format!("cat {key}.pub"));
        let known_hosts = format!("# comment\n{}[bastion]:22 {line}", sh("cat stranger.pub"));
        for pin in [line, known_hosts, fingerprint(key)] {
            assert_eq!(pinning(&pin).check(), Ok(()), "{pin}");
        }
    }
    let shown = fingerprint("host_ed25519");
    for pin in [sh("cat stranger.pub"), fingerprint("stranger")] {
        assert_refused(
            &pinning(&pin),
            "config",
            &["does not match tunnel_host_key", &shown],
        );
    }
    assert_refused(
        &pinning("ssh-ed25519 AAAA"),
        "config",
        &["tunnel_host_key holds no"],
    );

    let unpinned = through(&db, by_key("id_ed25519")).run_with_config(&["check"]);
    assert!(
        unpinned.logs("INFO").iter().any(|log| log.contains(&shown)),
        "{unpinned}"
    );
}

#[test]
fn verify_full_checks_the_name_of_the_database() {
    if lacks_docker() {
        return;
    }
    let db = database(SESSION);
    let connector = through(&db, by_key("id_ed25519")).with("ssl_mode", trusting("verify-full"));
    assert_eq!(session(&connector.clone().with("host", "localhost"))["ssl"], true);
    assert_refused(&connector, "config", &["subjectAltName"]);
}

#[test]
fn an_error_says_whether_the_ssh_server_or_the_database_failed() {
    if lacks_docker() {
        return;
    }
    let db = database("");
    let (_socket, closed) = closed_port();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (tunnel, class, words) in [
        (by_key("stranger"), "config", "authorized_keys"),
        (by_key("locked"), "config", "passphrase"),
        (by_key("id_rsa.pub"), "config", "not the .pub file"),
        (by_key("restricted"), "config", "AllowTcpForwarding"),
        (changed("tunnel_user", "nobody_here"), "config", "tunnel_user"),
        (
            changed("tunnel_port", closed),
            "transient",
            "refused. Check tunnel_host and tunnel_port",
        ),
    ] {
        assert_refused(&through(&db, tunnel), class, &[words]);
    }
    let stalled = through(&db, changed("tunnel_port", silent.local_addr().unwrap().port()));
    assert_refused(
        &stalled.with("jdbc_url_params", "connectTimeout=1"),
        "transient",
        &["SSH server", "timed out"],
    );

    let connector = through(&db, by_key("id_ed25519"));
    let no_database = connector
        .clone()
        .with("port", SERVER.sandbox().port(UNUSED).inside);
    assert_refused(
        &no_database,
        "transient",
        &["the login worked", "cannot be reached"],
    );
    assert_refused(
        &connector.with("password", "wrong-s3cret"),
        "config",
        &["Postgres at", "password"],
    );
}

#[test]
fn a_large_read_arrives_whole_in_bounded_memory() {
    if lacks_docker() {
        return;
    }
    let db = database(
        "CREATE TABLE t (id int PRIMARY KEY, note text);
         INSERT INTO t SELECT n, repeat('x', 10000) FROM generate_series(1, 15000) n; ANALYZE t",
    );
    let connector = through(&db, by_key("id_ed25519")).with("max_db_connections", 2);
    let mut running = connector.spawn_read(&[connector.discover().full_refresh("public.t")], None);
    running.read_records(12_000);
    let peak = running.peak_memory();
    assert!(peak < 64 << 20, "{peak} bytes");
    assert_each_once(running.finish().success().integers("id"), 15_000);
}

#[test]
fn a_read_goes_on_after_its_ssh_sessions_drop() {
    if lacks_docker() {
        return;
    }
    let db = database(&format!("{}{}", many_rows("PRIMARY KEY"), Gate::at(MANY / 2)));
    let relay = Relay::to(SERVER.sandbox().port(BY_KEY).host);
    let connector = through(&db, changed("tunnel_port", relay.port));
    let streams = [connector.discover().full_refresh("public.t")];
    let gate = Gate::close(db.session());
    let output = std::thread::scope(|scope| {
        let read = scope.spawn(|| connector.read(&streams, None));
        let pid = gate.await_query();
        relay.cut();
        let retried = format!(
            "SELECT count(*) > 0 FROM {CONNECTOR_SESSIONS} AND wait_event = 'advisory' AND pid <> {pid}"
        );
        wait_until("the query is sent again", || db.holds(&retried));
        drop(gate);
        read.join().unwrap()
    });
    let mut ids = output.success().integers("id");
    ids.dedup();
    assert_each_once(ids, MANY);
}

/// A network path that can be cut.
struct Relay {
    port: u16,
    cuts: tokio::sync::watch::Sender<()>,
    _runtime: tokio::runtime::Runtime,
}

impl Relay {
    fn to(target: u16) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let port = listener.local_addr().unwrap().port();
        let cuts = tokio::sync::watch::Sender::new(());
        let signal = cuts.clone();
        runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut cut = signal.subscribe();
                tokio::spawn(async move {
                    let mut server = tokio::net::TcpStream::connect(("127.0.0.1", target))
                        .await
                        .unwrap();
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                        _ = cut.changed() => {}
                    }
                });
            }
        });
        Self {
            port,
            cuts,
            _runtime: runtime,
        }
    }

    /// Closes the connections that are open now.
    fn cut(&self) {
        self.cuts.send_replace(());
    }
}

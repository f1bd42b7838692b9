//! The parts of the harness whose failure would make other tests prove nothing.

use std::net::TcpStream;

use integration_tests::servers::postgres::Server;
use integration_tests::wait_until;

#[test]
fn a_server_restarts_on_its_port_feeds_a_standby_and_ends_when_dropped() {
    let server = Server::builder().setting("work_mem", "7MB").start();
    let mut db = server.database();
    db.execute("CREATE TABLE t AS SELECT 1 AS id");

    server.crash();
    server.start();
    db.reconnect();
    assert_eq!(db.value::<String>("SHOW work_mem"), "7MB");

    let standby = server.standby();
    db.execute("INSERT INTO t VALUES (2)");
    standby.catch_up_with(&server);
    assert_eq!(
        standby.session(db.name()).column::<i32>("SELECT id FROM t"),
        [1, 2]
    );

    let port = server.port().host;
    drop((db, standby, server));
    wait_until("the port is closed", || {
        TcpStream::connect(("127.0.0.1", port)).is_err()
    });
}

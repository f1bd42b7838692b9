//! Airbyte's own Python packages validate source-mysql and its image.

use integration_tests::servers::mysql::{Database, Flavour, Server, on_both, series};
use integration_tests::unique_name;

use crate::image;
use crate::validators::Validators;

on_both!(messages_match_the_protocol_models);

fn orders() -> String {
    format!(
        "CREATE TABLE orders (id int PRIMARY KEY, status text, updated_at timestamp NOT NULL DEFAULT now());
         INSERT INTO orders SELECT n, 'new', timestamp '2024-01-01 00:00:00' + INTERVAL n HOUR FROM {}",
        series(100)
    )
}

fn messages_match_the_protocol_models(flavour: Flavour) {
    let db = Database::new(flavour, &orders());
    db.execute(
        r#"CREATE TABLE kinds (a bigint unsigned, b decimal(9, 2), c double, d boolean, e date, f time,
                               g datetime(6), h blob, i json, j bit(1), k year, l set('x', 'y'), m point);
           INSERT INTO kinds VALUES (1, 1.5, 1e100, true, '2024-03-05', '10:20', '2024-03-05 10:20', x'00ff',
                                     '{"a": [1]}', 1, 2024, 'x,y', point(1, 2));
           INSERT INTO kinds VALUES ()"#,
    );
    let connector = db.connector();
    let catalog = connector.discover();
    let [orders, kinds] = ["orders", "kinds"].map(|table| format!("{}.{table}", db.name()));
    // A stream whose table is gone adds the messages of a failure.
    let mut gone = catalog.full_refresh(&kinds);
    gone.0["stream"]["name"] = "gone".into();
    let streams = [
        catalog.incremental(&orders, "updated_at"),
        catalog.full_refresh(&kinds),
        gone,
    ];

    let counts = Validators::new().validate_commands(&connector, &streams);
    assert_eq!(counts["RECORD"], 100 + 2 + 2, "{counts}");
    for kind in ["SPEC", "CONNECTION_STATUS", "CATALOG", "STATE", "TRACE"] {
        assert!(counts.get(kind).is_some(), "no {kind} in {counts}");
    }
}

#[test]
fn pyairbyte_gets_only_the_changes_in_a_second_sync() {
    let (db, validators) = (Database::new(Flavour::preferred(), &orders()), Validators::new());
    let sync = || validators.pyairbyte("source-mysql", &db.config(), "orders", Some("updated_at"));
    assert_eq!(sync()["received"], 100);

    db.execute("REPLACE INTO orders VALUES (7, 'paid', '2024-06-01'), (101, 'paid', '2024-06-02')");
    let second = sync();
    let rows = second["rows"].as_array().unwrap();
    let paid = rows.iter().filter(|row| row["status"] == "paid").count();
    assert_eq!((second["received"].as_u64(), rows.len(), paid), (Some(2), 101, 2));
}

#[test]
fn the_image_passes_the_cdk_tests() {
    let Some(image) = image::build("source-mysql") else {
        return;
    };
    let network = unique_name("tidemark-test");
    let server = Server::builder(Flavour::preferred()).network(&network).start();
    let db = server.database();
    db.execute(&orders());
    let mut config = db.config();
    config["host"] = server.sandbox().container_name().into();
    config["port"] = server.port().inside.into();
    let mut invalid = config.clone();
    invalid["password"] = "mistaken-secret".into();
    Validators::new().cdk_image_tests(&image, &network, &config, &invalid);
}

//! Airbyte's own Python packages validate source-bigquery and its image.

use integration_tests::servers::bigquery::{Dataset, Emulator, require_bigquery};
use integration_tests::unique_name;

use crate::image;
use crate::validators::Validators;

const ORDERS: &str = "
    CREATE TABLE orders (id INT64, status STRING, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
    INSERT INTO orders SELECT n, 'new', TIMESTAMP_SECONDS(1700000000 + 3600 * n) FROM UNNEST(GENERATE_ARRAY(1, 100)) n";

#[test]
fn messages_match_the_protocol_models() {
    require_bigquery!();
    let dataset = Dataset::new(ORDERS);
    dataset.execute(
        r#"CREATE TABLE kinds AS
           SELECT NUMERIC '1.5' a, CAST('NaN' AS FLOAT64) b, true c, DATE '2024-03-05' d, TIME '10:20:00' e,
                  DATETIME '2024-03-05 10:20:00' f, b'a' g, JSON '{"a": [1]}' h, [STRUCT(1 AS j)] i, STRUCT('x' AS l) k;
           INSERT INTO kinds (c) VALUES (NULL)"#,
    );
    let catalog = dataset.connector().discover();
    let kinds = catalog.full_refresh(&dataset.stream("kinds"));
    let mut missing = kinds.clone();
    missing.0["stream"]["name"] = "missing".into();
    let orders = catalog.incremental(&dataset.stream("orders"), "updated_at");
    let streams = [orders, kinds, catalog.by_own_cursor("_assets"), missing];

    let counts = Validators::new().validate_commands(&dataset.connector(), &streams);
    // The orders and the assets come once, and the kinds in both reads.
    assert_eq!(counts["RECORD"], 100 + 3 + 2 * 2, "{counts}");
    assert!(
        ["CATALOG", "STATE", "TRACE"]
            .iter()
            .all(|kind| counts.get(kind).is_some()),
        "{counts}"
    );
}

#[test]
fn pyairbyte_gets_only_the_changes_in_a_second_sync() {
    require_bigquery!();
    let (dataset, validators) = (Dataset::new(ORDERS), Validators::new());
    let sync = || validators.pyairbyte("source-bigquery", &dataset.config(), "orders", Some("updated_at"));
    assert_eq!(sync()["received"], 100);

    dataset.execute(
        "UPDATE orders SET status = 'paid', updated_at = TIMESTAMP '2024-06-01' WHERE id = 7;
         INSERT INTO orders VALUES (101, 'paid', TIMESTAMP '2024-06-02')",
    );
    let second = sync();
    assert_eq!(
        (
            second["received"].as_u64(),
            second["rows"].as_array().unwrap().len()
        ),
        (Some(2), 101)
    );
}

#[test]
fn the_image_passes_the_cdk_tests() {
    require_bigquery!();
    let Some(image) = image::build("source-bigquery") else {
        return;
    };
    let network = unique_name("tidemark-test");
    let emulator = Emulator::start(Some(&network));
    emulator.dataset().execute(ORDERS);
    let config = emulator.network_config();
    let mut invalid = config.clone();
    invalid["dataset_id"] = "no_such_dataset".into();
    Validators::new().cdk_image_tests(&image, &network, &config, &invalid);
}

//! Tables and views in the `_assets` stream.

use integration_tests::servers::mysql::{Database, Flavour, on_both};
use integration_tests::{Connector, Output};
use serde_json::{Value, json};

const SHOP: &str = "CREATE TABLE customers (id int AUTO_INCREMENT PRIMARY KEY);
    CREATE TABLE orders (id int, line int, customer int, code varchar(9) NOT NULL COMMENT 'As printed',
      PRIMARY KEY (line, id), UNIQUE KEY by_code (code), KEY by_customer (customer),
      CONSTRAINT placed_by FOREIGN KEY (customer) REFERENCES customers (id)) COMMENT 'One a line';
    CREATE VIEW codes AS SELECT code FROM orders";

/// Requires that a run reports exactly these changes, each as `name change`, and keeps its state.
#[track_caller]
fn assert_changes(connector: &Connector, state: &mut Option<Value>, expected: &[&str]) -> Output {
    let output = connector
        .read(&[connector.discover().by_own_cursor("_assets")], state.as_ref())
        .success();
    let describe =
        |record: &integration_tests::Record| [record.raw("name"), record.raw("_change_type")].join(" ");
    let mut changes: Vec<_> = output
        .records()
        .map(|record| describe(record).replace('"', "").to_lowercase())
        .collect();
    changes.sort();
    assert_eq!(changes, expected, "{output}");
    *state = Some(output.state());
    output
}

const ALL_CREATED: [&str; 3] = ["codes created", "customers created", "orders created"];

fn a_table_has_its_columns_comments_keys_and_edges(flavour: Flavour) {
    let db = Database::new(flavour, SHOP);
    let assets =
        assert_changes(&db.connector().with("scope", "prod"), &mut None, &ALL_CREATED).rows("_assets");
    let named = |name: &str| {
        assets
            .iter()
            .find(|asset| asset["name"] == name)
            .expect("an asset")
    };
    let urn = |name: &str| format!("urn:mysql:prod:table:{}.{name}", db.name());
    let (orders, details) = (named("orders"), &named("orders")["properties"]);
    assert_eq!(
        (&orders["urn"], &orders["description"]),
        (&json!(urn("orders")), &json!("One a line"))
    );
    assert_eq!(details["primary_key"], json!(["line", "id"]));
    let code = ["name", "declared_type", "length", "is_nullable", "description"]
        .map(|key| &details["columns"][3][key]);
    assert_eq!(json!(code), json!(["code", "varchar(9)", 9, false, "As printed"]));
    let unique = json!({"name": "by_code", "columns": ["code"], "is_unique": true, "is_primary": false, "type": "BTREE",
        "is_visible": true, "parts": ["code"]});
    assert_eq!(details["indexes"][1], unique);
    let keys =
        json!({"foreign_keys": [{"name": "placed_by", "columns": ["customer"], "target_columns": ["id"]}]});
    assert_eq!(
        orders["edges"],
        json!([{"type": "references", "target_urn": urn("customers"), "properties": keys}])
    );
    assert_eq!(
        (
            &named("codes")["properties"]["kind"],
            &named("codes")["description"]
        ),
        (&json!("view"), &Value::Null)
    );
}

fn definitions_are_changes_and_writes_are_not(flavour: Flavour) {
    let (db, mut state) = (Database::new(flavour, SHOP), None);
    assert_changes(&db.connector(), &mut state, &ALL_CREATED);
    for (sql, expected) in [
        (
            "INSERT INTO customers VALUES (7); ANALYZE TABLE customers",
            &[][..],
        ),
        (
            "ALTER TABLE customers ADD note text, ALGORITHM = INSTANT",
            &["customers updated"],
        ),
        ("ALTER TABLE customers COMMENT 'Who buys'", &["customers updated"]),
        (
            "ALTER TABLE orders ADD INDEX by_line (line, code)",
            &["orders updated"],
        ),
        (
            "ALTER TABLE orders DROP INDEX by_line, ADD INDEX by_line (line, code DESC)",
            &["orders updated"],
        ),
        (
            "ALTER TABLE orders DROP FOREIGN KEY placed_by",
            &["orders updated"],
        ),
        (
            "RENAME TABLE customers TO buyers",
            &["buyers created", "customers deleted"],
        ),
        ("DROP VIEW codes", &["codes deleted"]),
    ] {
        db.execute(sql);
        assert_changes(&db.connector(), &mut state, expected);
    }
}

fn a_table_that_is_denied_or_filtered_out_is_not_deleted(flavour: Flavour) {
    let (db, mut state) = (Database::new(flavour, SHOP), None);
    assert_changes(&db.connector(), &mut state, &ALL_CREATED);
    let user = db.user();
    db.execute(&format!("GRANT SELECT ON customers TO {user}"));
    assert_changes(&db.connector().with("username", user), &mut state, &[])
        .assert_warning(&["orders", "1142"]);

    let filters = json!([{"database_name": db.name(), "table_name_patterns": ["cust%"]}]);
    let narrowed = db.connector().with("table_filters", filters);
    assert_eq!(narrowed.discover().tables(), [format!("{}.customers", db.name())]);
    db.execute("DROP VIEW codes");
    assert_changes(&narrowed, &mut state, &[]);
    assert_changes(&db.connector(), &mut state, &["codes deleted"]);
}

on_both!(
    a_table_has_its_columns_comments_keys_and_edges,
    definitions_are_changes_and_writes_are_not,
    a_table_that_is_denied_or_filtered_out_is_not_deleted,
);

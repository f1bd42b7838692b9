use serde_json::{Value, json};
use tidemark_protocol::{FieldType, testing};

use super::*;
use crate::Column;

fn table(name: &str, columns: &[&str]) -> Table {
    let column = |name: &&str| Column {
        name: (*name).to_owned(),
        ordering: String::new(),
        column_type: FieldType::Integer.into(),
        cursor: None,
        is_nullable: false,
        may_be_nulled: false,
        is_readable: true,
        privacy: Privacy::Plain,
    };
    Table {
        id: StreamId::new("public", name),
        is_derived: false,
        columns: columns.iter().map(column).collect(),
        primary_key: vec![0],
        paging_key: vec![0],
        has_unstable_paging_key: false,
    }
}

fn lists(streams: Value) -> (PrivateColumns, Settings) {
    let settings = testing::settings(&json!({"streams": streams}));
    let config = serde_json::from_value(json!({"hash_key": "secret"})).unwrap();
    (PrivateColumns::new(&config, &settings).unwrap(), settings)
}

#[test]
fn the_lists_of_globs_and_of_names_add_up() {
    let (private, _) = lists(json!([
        {"name": "users", "exclude_columns": ["id"]},
        {"name": "*", "exclude_columns": ["*password*"], "hash_columns": ["email"]},
    ]));
    let mut users = table("users", &["id", "Email", "password_hash", "age"]);
    private.apply(&mut users);

    let stream = users.stream(true).unwrap();
    assert_eq!(
        stream.json_schema["properties"],
        json!({"Email": {"type": "string"}, "age": FieldType::Integer.schema(false)})
    );
    assert!(stream.source_defined_primary_key.is_empty());
    assert!(users.paging_key.is_empty());
}

#[test]
fn a_setting_with_no_effect_is_an_error() {
    let (users, orders) = (table("users", &["id", "email"]), table("orders", &["id"]));
    let verify = |streams: Value| {
        let (private, settings) = lists(streams);
        private.verify(&users)?;
        private.verify_entries(&[&users, &orders], &[], &settings)
    };
    verify(json!([{"name": "*", "hash_columns": ["email"]}])).unwrap();
    for (streams, expected) in [
        (
            json!([{"name": "users", "columns": ["emial"]}]),
            "Did you mean `email`?",
        ),
        (
            json!([{"name": "*", "hash_columns": ["ssn"]}]),
            "no such column. Fix",
        ),
        (
            json!([{"name": "user", "hash_columns": ["email"]}]),
            "Did you mean `users`?",
        ),
    ] {
        let error = verify(streams).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

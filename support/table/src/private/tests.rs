use serde_json::{Value, json};
use tidemark_protocol::{FieldType, testing};

use super::*;
use crate::Column;
use crate::basis::{Basis, ColumnBasis};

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
fn a_column_must_be_in_every_allow_list() {
    let (private, _) =
        lists(json!([{"name": "*", "columns": ["id", "age"]}, {"name": "users", "columns": ["id", "ssn"]}]));
    let mut users = table("users", &["id", "ssn", "age"]);
    private.apply(&mut users);

    assert_eq!(
        Vec::from_iter(users.stream(true).unwrap().column_types.keys()),
        ["id"]
    );
}

#[test]
fn rows_from_before_any_basis_count_as_plain() {
    let compare = |entry: Value| {
        let mut users = table("users", &["id", "email"]);
        lists(json!([entry])).0.apply(&mut users);
        let column = |name: &str| ColumnBasis {
            name: name.to_owned(),
            ..ColumnBasis::default()
        };
        let basis = Basis::new(&users, vec!["id".to_owned()], vec![column("id"), column("email")]);
        let comparison = basis.compare_with_unknown();
        (
            comparison.stale.is_everything(),
            comparison.require_same_keys(&basis.key).is_ok(),
        )
    };
    assert_eq!(compare(json!({"name": "users"})), (false, true));
    assert_eq!(
        compare(json!({"name": "users", "exclude_columns": ["email"]})),
        (true, true)
    );
    assert_eq!(
        compare(json!({"name": "users", "hash_columns": ["email"]})),
        (true, true)
    );
    assert_eq!(
        compare(json!({"name": "users", "hash_columns": ["id"]})),
        (true, false)
    );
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

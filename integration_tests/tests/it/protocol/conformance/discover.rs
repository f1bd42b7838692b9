//! What the platform expects of `check` and `discover`.

use integration_tests::fakes::destination::{Destination, fields_hidden_from_schema_diff};

use super::{Fixture, all_differ, assert_valid, list, schemas_in, steps, type_of};

pub(crate) fn the_config_matches_the_spec(fixture: &Fixture) {
    let connector = &fixture.connector;
    assert_valid(&[(
        &connector.spec()["connectionSpecification"],
        vec![connector.config().clone()],
    )]);
}

pub(crate) fn check_reports_either_outcome_with_exit_code_0(fixture: &Fixture) {
    assert_eq!(fixture.connector.check(), Ok(()));
    assert_ne!(fixture.refused.check().unwrap_err(), "");

    let failed = fixture.refused.run_with_config(&["discover"]);
    failed.assert_error("config_error", &[]);
    assert_eq!(
        (failed.errors().len(), failed.payloads("catalog").len()),
        (1, 0),
        "{failed}"
    );
}

pub(crate) fn the_catalog_is_well_formed(fixture: &Fixture) {
    let catalog = fixture.connector.discover();
    let names = catalog.names();
    assert!(names.iter().any(|name| name == fixture.stream), "{names:?}");
    assert!(all_differ(names.iter().cloned()), "{names:?}");
    assert_valid(
        &catalog
            .streams
            .iter()
            .map(|stream| (&stream["json_schema"], vec![]))
            .collect::<Vec<_>>(),
    );

    for (name, stream) in names.iter().zip(&catalog.streams) {
        assert!(!list(&stream["supported_sync_modes"]).is_empty(), "{name}");
        let root = &stream["json_schema"];
        for (path, schema) in schemas_in(root) {
            for keyword in ["$ref", "allOf", "not"] {
                assert!(schema.get(keyword).is_none(), "{name}{path} has {keyword}");
            }
            assert_ne!(schema["additionalProperties"], false, "{name}{path}");
            let column_types = Destination::ALL.map(|destination| destination.column_type(&schema));
            let is_agreed = column_types
                .iter()
                .all(|column_type| *column_type == column_types[0]);
            assert!(is_agreed, "destinations take {name}{path} as {column_types:?}");
        }
        assert_eq!(fields_hidden_from_schema_diff(root), [""; 0], "{name}");
        let field = |path| steps(path).fold(root, |schema, step| &schema["properties"][step]);
        assert!(
            field(&stream["default_cursor_field"]).is_object(),
            "the cursor of {name} is not a field"
        );
        for path in list(&stream["source_defined_primary_key"]) {
            let is_scalar = field(path).is_object() && !matches!(type_of(field(path)), "object" | "array");
            assert!(is_scalar, "the key {path} of {name}");
        }
    }
}

//! The spec of source-postgres. The rules for every spec are in `conformance`.

use integration_tests::Connector;
use serde_json::json;

#[test]
fn offers_the_keys_of_airbytes_connector() {
    let spec = Connector::new("source-postgres", json!({})).spec();
    assert!(spec["protocol_version"].as_str().unwrap().starts_with("0."));
    let form = &spec["connectionSpecification"];
    let keys = "host port database username password schemas ssl_mode tunnel_method replication_method \
                jdbc_url_params max_db_connections check_privileges include exclude";
    for key in keys.split(' ') {
        assert!(form["properties"][key].is_object(), "{key}");
    }
    assert_eq!(form["properties"]["port"]["default"], 5432);
    assert_eq!(form["properties"]["schemas"]["default"], json!(["public"]));
    for key in ["host", "database", "username"] {
        assert!(
            form["required"].as_array().unwrap().contains(&json!(key)),
            "{key}"
        );
    }
    for key in ["ssl_mode", "tunnel_method", "replication_method"] {
        assert!(form["properties"][key]["oneOf"].is_array(), "{key}");
    }
}

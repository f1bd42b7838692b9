//! Changes to a table that alter delivered rows without moving their cursor.

use super::*;

/// The table's creation time, which only a replacement changes.
const CREATED: &str = "1704067200000";

/// Ten rows that were synced, and the state after that.
struct Synced {
    fake: Fake,
    cursor: &'static str,
    state: Option<Value>,
}

impl Synced {
    fn by(cursor: &'static str, metadata: Value) -> Self {
        let mut synced = Self {
            fake: shop(json!({}), 0),
            cursor,
            state: None,
        };
        synced.put(metadata, &[], events(0..10));
        assert_eq!(synced.sync(), ids(0..10));
        synced
    }

    /// Replaces the table's rows. Each of `columns` is added, or replaces the column of the same name.
    fn put(&self, metadata: Value, columns: &[Value], rows: impl IntoIterator<Item = Value>) {
        let mut metadata = described(metadata);
        metadata
            .as_object_mut()
            .unwrap()
            .entry("creationTime")
            .or_insert(CREATED.into());
        metadata["lastModifiedTime"] = chrono::Utc::now().timestamp_millis().to_string().into();
        let fields = metadata["schema"]["fields"].as_array_mut().unwrap();
        for column in columns {
            match fields.iter_mut().find(|field| field["name"] == column["name"]) {
                Some(field) => *field = column.clone(),
                None => fields.push(column.clone()),
            }
        }
        self.fake.table(EVENTS, metadata, rows);
    }

    /// Discovers the catalog again, and reads with it.
    fn attempt(&self) -> Output {
        let connector = self.fake.connector();
        let streams = [connector.discover().incremental(EVENTS, self.cursor)];
        self.fake.forget_requests();
        connector.read(&streams, self.state.as_ref())
    }

    #[track_caller]
    fn sync(&mut self) -> Vec<i64> {
        let output = self.attempt().success();
        self.state = Some(output.state());
        output.integers("id")
    }
}

/// Events in which the row with this `id` also has `value` in the column `name`.
fn events_with(range: Range<i64>, id: i64, name: &str, value: &Value) -> Vec<Value> {
    let mut rows: Vec<_> = events(range).collect();
    rows[id as usize][name] = value.clone();
    rows
}

#[test]
fn a_new_column_resends_the_table_only_if_a_delivered_row_has_a_value_there() {
    let text = json!({"name": "city", "type": "STRING"});
    for (column, value) in [
        (json!({"name": "c", "type": "INTEGER"}), json!(7)),
        (
            json!({"name": "c", "type": "STRING", "mode": "REPEATED"}),
            json!(["a"]),
        ),
        (
            json!({"name": "c", "type": "RECORD", "fields": [text]}),
            json!({"city": "Oslo"}),
        ),
    ] {
        let mut synced = Synced::by("at", json!({}));
        synced.put(
            json!({}),
            std::slice::from_ref(&column),
            events_with(0..11, 10, "c", &value),
        );
        assert_eq!(synced.sync(), [10], "{column}");
        let looked_at = &synced.fake.requests("CreateReadSession")[0]["body"]["readSession"]["readOptions"];
        assert_eq!(looked_at["selectedFields"], json!(["at", "c"]));
        assert_eq!(synced.sync(), ids(0..0), "{column}");

        let mut synced = Synced::by("at", json!({}));
        synced.put(
            json!({}),
            std::slice::from_ref(&column),
            events_with(0..10, 2, "c", &value),
        );
        assert_eq!(
            [synced.sync(), synced.sync()],
            [ids(0..10), ids(0..0)],
            "{column}"
        );
    }
}

#[test]
fn a_new_field_of_a_struct_counts_as_a_new_column() {
    let field = |name: &str| json!({"name": name, "type": "STRING"});
    let address = |fields: Value| [json!({"name": "address", "type": "RECORD", "fields": fields})];
    for (zip, expected) in [(Value::Null, ids(0..0)), (json!("0150"), ids(0..10))] {
        let mut synced = Synced::by("at", json!({}));
        let rows = |address: Value| events_with(0..10, 2, "address", &address);
        synced.put(
            json!({}),
            &address(json!([field("city")])),
            rows(json!({"city": "Oslo"})),
        );
        synced.sync();
        synced.put(
            json!({}),
            &address(json!([field("city"), field("zip")])),
            rows(json!({"city": "Oslo", "zip": zip})),
        );
        assert_eq!(synced.sync(), expected);
    }
}

#[test]
fn a_new_type_resends_the_table_unless_it_is_only_wider() {
    for (kind, expected) in [("NUMERIC", 0), ("STRING", 10)] {
        let synced = Synced::by("at", json!({}));
        let rows = events(0..10).map(|mut row| {
            row["id"] = row["id"].to_string().into();
            row
        });
        synced.put(json!({}), &[json!({"name": "id", "type": kind})], rows);
        assert_eq!(synced.attempt().success().records().count(), expected, "{kind}");
    }
}

#[test]
fn a_replaced_table_or_a_new_definition_of_a_view_is_sent_again() {
    let view = |query: &str, created: &str| json!({"type": "VIEW", "view": {"query": query, "useLegacySql": false}, "creationTime": created});
    let later = "1704067300000";
    for (before, after, expected) in [
        (json!({}), json!({"creationTime": later}), ids(0..10)),
        (view("SELECT 1", CREATED), view("SELECT 2", CREATED), ids(0..10)),
        (view("SELECT 1", CREATED), view("SELECT 1", later), ids(0..0)),
    ] {
        let mut synced = Synced::by("at", before);
        synced.put(after.clone(), &[], events(0..10));
        assert_eq!([synced.sync(), synced.sync()], [expected, ids(0..0)], "{after}");
    }
}

#[test]
fn a_numbering_that_starts_over_below_the_bookmark_is_read_again() {
    let mut synced = Synced::by("id", json!({}));
    synced.put(json!({}), &[], events(0..300));
    assert_eq!([synced.sync(), synced.sync()], [ids(10..300), ids(0..0)]);
    synced.put(json!({}), &[], events(0..50));
    assert_eq!([synced.sync(), synced.sync()], [ids(0..50), ids(0..0)]);
}

#[test]
fn a_new_primary_key_fails_the_stream() {
    let keyed = |columns: Value| json!({"tableConstraints": {"primaryKey": {"columns": columns}}});
    let synced = Synced::by("at", keyed(json!(["id"])));
    let connector = synced.fake.connector();
    let old_catalog = by_time(&connector);
    synced.put(keyed(json!(["id", "day"])), &[], events(0..10));
    connector
        .read(&old_catalog, synced.state.as_ref())
        .assert_error("config_error", &["key (id)"]);
    synced
        .attempt()
        .assert_error("config_error", &["(id, day)", "Clear the stream's state"]);
}

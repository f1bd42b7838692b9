use serde_json::{Value as Json, json};

use super::*;
use crate::source::selection::tests::{logged_table, select_all, stream};

fn decoder_of(stream: Json, mode: Mode) -> Decoder {
    let selection = select_all(json!({"streams": [stream]}));
    Decoder::new(Layout::new(&selection.streams[0], &selection, mode).unwrap())
}

/// A record's row, with each value as JSON.
fn decoded(decoder: &mut Decoder, data: &str, altered: Option<&str>) -> Result<Vec<String>, String> {
    let mut row = Vec::new();
    decoder
        .decode(data, altered, &mut row)
        .map_err(|error| error.to_string())?;
    let values = Values(&row).zip(&decoder.layout.columns);
    Ok(values
        .map(|(value, column)| value.json(&column.data_type))
        .collect())
}

fn respelled(text: &str, data_type: &DataType) -> Option<String> {
    let mut row = Vec::new();
    let column = Column {
        name: String::new(),
        declared: tidemark_protocol::FieldType::Json.into(),
        data_type: data_type.clone(),
        respell: None,
        is_change_field: false,
    };
    decode_json(&Json::from(text).to_string(), &column, &mut row)?;
    Some(Values(&row).get(0).text(data_type))
}

#[test]
fn a_value_is_kept_exactly_or_refused() {
    let money = DataType::Decimal(Some(Digits::new(5, 2)));
    let instant = DataType::TimestampWithZone;
    for (data_type, text, expected) in [
        (&DataType::Integer { bits: 16 }, "-32768", Some("-32768")),
        (&DataType::Integer { bits: 16 }, "32768", None),
        (&DataType::Integer { bits: 64 }, "1.5", None),
        (
            &DataType::Float { bits: 64 },
            "0.30000000000000004",
            Some("0.30000000000000004"),
        ),
        (&DataType::Float { bits: 64 }, "-Infinity", Some("-Infinity")),
        (&DataType::Float { bits: 64 }, "9007199254740993", None),
        (&DataType::Float { bits: 64 }, "0.123456789012345678", None),
        (&DataType::Float { bits: 64 }, "1e999", None),
        (&DataType::Float { bits: 64 }, "1e-400", None),
        (&DataType::Float { bits: 64 }, "900719925474099.01", None),
        (&DataType::Float { bits: 64 }, "9007199254740993.0", None),
        (&DataType::Float { bits: 64 }, "0.10000000000000001", Some("0.1")),
        (&DataType::Float { bits: 64 }, "-0.0", Some("-0.0")),
        (&money, "-1.5", Some("-1.50")),
        (&money, "-0.000", Some("0.00")),
        (&money, "12e1", Some("120.00")),
        (&money, "1.005", None),
        (&money, "1000", None),
        (&DataType::Decimal(None), "1.50e-3", Some("0.00150")),
        (&DataType::Decimal(None), "1e9999999", None),
        (&DataType::Decimal(None), ".", None),
        (&DataType::Date, "0044-03-15 BC", Some("0044-03-15 BC")),
        (&DataType::Date, "5874897-12-31", Some("+5874897-12-31")),
        (&DataType::Date, "2023-02-31", None),
        (&DataType::Date, "2023-02-01T10:00:00", None),
        (&DataType::Time, "24:00:00", Some("24:00:00.000000")),
        (
            &DataType::Timestamp,
            "294276-12-31 23:59:59.999999",
            Some("+294276-12-31T23:59:59.999999"),
        ),
        (&DataType::Timestamp, "2024-01-01T00:00:00+02:00", None),
        (
            &instant,
            "2024-01-01 00:00:00.5+0530",
            Some("2023-12-31T18:30:00.500000Z"),
        ),
        (
            &instant,
            "2024-01-01T00:00:00.123456000Z",
            Some("2024-01-01T00:00:00.123456Z"),
        ),
        (&instant, "2024-01-01T00:00:00.123456789Z", None),
        (&instant, "-infinity", Some("-infinity")),
        (&DataType::Binary, "a3A=", Some(r"\x6b70")),
    ] {
        assert_eq!(
            respelled(text, data_type).as_deref(),
            expected,
            "{text} as {data_type}"
        );
    }
}

#[test]
fn fields_are_found_in_any_order_and_spelling() {
    let mut decoder = decoder_of(stream("a"), Mode::Current);
    let data =
        r#" { "other" : {"id":"}"} , "updated_at":"2024-01-01T00:00:00Z", "\u0069d" : 7 ,"b":[1,"\""] } "#;
    assert_eq!(
        decoded(&mut decoder, data, None).unwrap(),
        [
            "7",
            r#""2024-01-01T00:00:00.000000Z""#,
            r#"{"other" : {"id":"}"},"b":[1,"\""]}"#
        ]
    );
    assert_eq!(
        decoded(&mut decoder, r#"{"id":8}"#, None).unwrap(),
        ["8", "null", "null"]
    );
}

#[test]
fn any_text_is_unescaped_and_no_cut_record_panics() {
    let mut table = stream("a");
    table["json_schema"]["properties"]["updated_at"] = json!({"type": "string"});
    let mut decoder = decoder_of(table, Mode::Current);
    let mut random = fastrand::Rng::with_seed(1);
    let alphabet: Vec<char> = "ab\"\\/\n\t\r\u{1}{},é🚚".chars().collect();
    for _ in 0..5_000 {
        let text: String = (0..random.usize(..40))
            .map(|_| *random.choice(&alphabet).unwrap())
            .collect();
        let data = json!({"id": 1, "updated_at": text}).to_string();
        assert_eq!(
            decoded(&mut decoder, &data, None).unwrap()[1],
            json!(text).to_string()
        );
        let cut = &data[..data.floor_char_boundary(random.usize(..data.len()))];
        assert!(decoded(&mut decoder, cut, None).is_err(), "{cut}");
    }
}

#[test]
fn an_error_names_the_key_and_the_column() {
    let mut decoder = decoder_of(stream("a"), Mode::Current);
    let error = decoded(&mut decoder, r#"{"id":7,"updated_at":"soon"}"#, None).unwrap_err();
    assert!(
        error.contains("column `updated_at`") && error.contains("id = 7") && !error.contains("soon"),
        "{error}"
    );
    assert!(
        decoded(&mut decoder, "{}", None)
            .unwrap_err()
            .contains("a key cannot be null")
    );
}

#[test]
fn a_value_that_the_source_replaced_is_put_back() {
    let mut decoder = decoder_of(stream("a"), Mode::Current);
    for (original, expected) in [("infinity", r#""infinity""#), ("0000-00-00 00:00:00", "null")] {
        let changes = json!([{"field": "updated_at", "value": original}]).to_string();
        let row = decoded(&mut decoder, r#"{"id":1,"updated_at":null}"#, Some(&changes));
        assert_eq!(row.unwrap()[1], expected);
    }
}

#[test]
fn only_a_table_of_every_record_has_the_change_fields() {
    let names = |mode| {
        let columns = decoder_of(logged_table("a"), mode).layout.columns;
        let fields = columns.into_iter().filter(|column| column.is_change_field);
        fields.map(|column| column.name).collect::<Vec<_>>()
    };
    assert_eq!(names(Mode::Current), [""; 0]);
    assert_eq!(names(Mode::CurrentWithDeleted), ["_ab_cdc_deleted_at"]);
    assert_eq!(
        names(Mode::Append),
        ["_ab_cdc_lsn", "_ab_cdc_deleted_at", "_change_type"]
    );
}

#[test]
fn keys_sort_as_their_values_and_keep_their_bytes() {
    let key = |values: &[Value<'_>]| {
        let mut key = Vec::new();
        values.iter().for_each(|value| value.write_key(&mut key));
        key
    };
    let (text, number) = (|text: &'static str| Value::Bytes(text.as_bytes()), Value::Integer);
    let ordered = [
        [text("a"), number(-1)],
        [text("a"), number(256)],
        [text("a\0"), number(i64::MIN)],
        [text("ab"), number(0)],
    ];
    assert!(ordered.windows(2).all(|pair| key(&pair[0]) < key(&pair[1])));
    assert_eq!(hex::encode(key(&ordered[1])), "03610000018000000000000100");
}

#[test]
fn entries_come_back_sorted_and_equal_keys_keep_their_order() {
    let mut random = fastrand::Rng::with_seed(2);
    for limit in [200, 5_000, usize::MAX] {
        let mut expected: Vec<_> = (0..1_000_u32).map(|place| (random.u8(..50), place)).collect();
        let mut sorter = Sorter::default();
        for (key, place) in &expected {
            sorter
                .push_within(limit, &[*key], &[&place.to_be_bytes()])
                .unwrap();
        }
        expected.sort();
        let mut sorted = sorter.finish().unwrap();
        for (key, place) in expected {
            assert_eq!(sorted.peek(), Some((&[key][..], &place.to_be_bytes()[..])));
            sorted.advance().unwrap();
        }
        assert_eq!(sorted.peek(), None);
    }
}

//! Fuzzes the decoders of COPY and of values.

use tidemark_fuzz::{run, writes_json};

use super::Codec::*;
use super::{Codec, Encode, Fields};

fn words(words: &[i32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn scalars() -> Vec<Codec> {
    let float = |is_single| Float { is_single };
    vec![
        Bool,
        Integer,
        Oid,
        float(true),
        float(false),
        Numeric,
        Text,
        Jsonb,
        Bytea,
        Base64,
        Uuid,
        Date,
        Time,
        Timestamp { utc: true },
    ]
}

#[test]
fn damaged_copy_messages_never_panic() {
    let row = [&[0, 3][..], &words(&[4, 7, -1, 0])].concat();
    run(
        &[[b"PGCOPY\n\xff\r\n\0", &words(&[0, 0])[..], &row].concat(), row],
        |message, _| {
            Fields::of_message(message).is_ok_and(|fields| fields.is_some_and(|fields| fields.nth(2).is_ok()))
        },
    );
}

#[test]
fn damaged_binary_values_give_json_or_an_error() {
    let codecs = scalars();
    run(
        &[
            words(&[7]),
            words(&[1, 2]),
            words(&[0x2_0000, 2, 0x1_1388]),
            words(&[1, 2, 3, 4]),
        ],
        |raw, random| writes_json(|out| random.choice(&codecs).unwrap().encode(raw, out)),
    );
    run(
        &[
            words(&[2, 1, 23, 2, 1, 2, 1, 4, 7, -1, 4, 8, 4, 9]),
            words(&[0, 0, 23]),
        ],
        |raw, random| {
            writes_json(|out| Array(Box::new(random.choice(&codecs).unwrap().clone())).encode(raw, out))
        },
    );
}

#[test]
fn damaged_text_values_give_json_or_an_error() {
    let from_text = scalars().into_iter().map(|codec| FromText(Box::new(codec)));
    let codecs: Vec<_> = from_text
        .chain([Geometry, Hstore, PrintedBit, PrintedMoney(0), PrintedMoney(3)])
        .collect();
    let samples = [
        "-12.50",
        "0044-03-15 10:20:30.5+00 BC",
        "24:00:00-05:30:01",
        r"\x00ff",
        "-$1,234.50",
        "(1,2e+24)",
        r#""a"=>"b", "c"=>NULL"#,
    ];
    run(&samples, |raw, random| {
        writes_json(|out| random.choice(&codecs).unwrap().encode(raw, out))
    });
    run(
        &[r#"[0:1]={{1,"2"},{NULL,"a \"b\""}}"#, "{}", "{1,2}"],
        |raw, random| {
            writes_json(|out| {
                PrintedArray(Box::new(random.choice(&codecs).unwrap().clone()), b',').encode(raw, out)
            })
        },
    );
}

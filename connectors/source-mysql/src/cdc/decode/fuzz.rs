//! Fuzzes every decoder.

use std::io::Write;

use tidemark_fuzz::{run, writes_json};
use tidemark_protocol::ByteReader;
use tidemark_table::Encode;

use super::charset::Charset;
use super::event::{self, Content, Event};
use super::table_map::{self, StorageType};
use super::value::{Decoder, LogicalType};
use super::{json, statement};
use crate::encode::Codec;

/// One column of each type, with names, signs, character sets and labels.
fn layout() -> Vec<u8> {
    let kinds = [
        1, 2, 9, 3, 8, 13, 4, 5, 246, 16, 10, 19, 18, 17, 254, 254, 254, 15, 141, 252, 245, 255, 242, 20,
    ];
    let details = [
        4, 8, 20, 5, 1, 1, 3, 6, 2, 247, 1, 248, 1, 254, 16, 0, 1, 9, 0, 2, 4, 1, 1, 246, 5, 2,
    ];
    let names: Vec<_> = (b'a'..).take(kinds.len()).flat_map(|name| [1, name]).collect();
    // The optional fields, each a code, a length and a value. The bytes of the names follow.
    let described = [
        &[1, 2, 0xaa, 0x80][..],
        &[2, 3, 45, 1, 8],
        &[5, 3, 1, 1, b'x'],
        &[6, 3, 1, 1, b'y'],
        &[10, 1, 45],
        &[4, names.len() as u8],
    ]
    .concat();
    [
        &[kinds.len() as u8][..],
        &kinds,
        &[details.len() as u8],
        &details,
        &[0; 3],
        &described,
        &names,
    ]
    .concat()
}

/// `{"k": [true, 1.5, "s", 1.50]}`
fn document() -> Vec<u8> {
    let array = [4, 0, 32, 0, 4, 1, 0, 11, 16, 0, 12, 24, 0, 15, 26, 0];
    let object = [0, 1, 0, 44, 0, 11, 0, 1, 0, 2, 12, 0, b'k'];
    [
        &object[..],
        &array,
        &1.5_f64.to_le_bytes(),
        &[1, b's', 246, 4, 3, 2, 0x81, 50],
    ]
    .concat()
}

fn compressed(bytes: &[u8]) -> Vec<u8> {
    let mut encoder =
        flate2::write::ZlibEncoder::new(vec![0x84, 0, 0, 0, bytes.len() as u8], Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn logical_types() -> Vec<LogicalType> {
    let unicode = ["utf8", "utf16", "utf16le", "ucs2", "utf32"].map(|name| Charset::unicode(name).unwrap());
    let mapped = Charset::mapped([(vec![0x81, 0x40], "é".to_owned()), (vec![b'a'], "a".to_owned())].into());
    let labels = LogicalType::Labels(vec![b"x".to_vec(); 3], Codec::Text);
    let others = [
        LogicalType::Plain,
        LogicalType::Unsigned,
        LogicalType::Boolean,
        LogicalType::Uuid,
        LogicalType::Address,
        labels,
    ];
    unicode
        .into_iter()
        .chain([mapped])
        .map(LogicalType::Text)
        .chain(others)
        .collect()
}

#[test]
fn the_unmutated_samples_decode() {
    assert_eq!(
        json::print(&document()).unwrap(),
        br#"{"k": [true, 1.5, "s", 1.50]}"#
    );
    assert_eq!(
        table_map::columns(&layout(), false).unwrap().unwrap()[23].name,
        Some(b"x".as_slice())
    );
    assert_eq!(super::inflate(&compressed(b"rows")).unwrap(), b"rows");
}

#[test]
fn damaged_events_never_panic() {
    let bodies = [
        [&[7; 8][..], b"\x01s\0\x01t\0", &layout()].concat(),
        [&[7; 8][..], &[9, 255, 1], &compressed(&[0; 40])].concat(),
        [&[7; 8][..], &[2, 0, 9, 255, 1, 255, 1], &[0; 40]].concat(),
        [
            &[0; 8][..],
            &[1, 0, 0, 4, 0, 12, 1, b's', 0],
            b"s\0ALTER TABLE t ADD (a enum('x') AFTER b), DROP c",
        ]
        .concat(),
        [
            &[0; 8][..],
            &[1, 0, 0, 0, 0],
            b"s\0ALTER TABLE `t` RENAME TO /*!1 u */ -- 'x\n",
        ]
        .concat(),
    ];
    run(&bodies, |body, random| {
        let kind = if random.bool() {
            random.u8(..44)
        } else {
            random.u8(159..173)
        };
        let header = [
            &[0; 4][..],
            &[kind],
            &[0; 4],
            &(19 + body.len() as u32).to_le_bytes(),
            &[0; 6],
        ]
        .concat();
        let _ = Event::parse(body.to_vec().into());
        let _ = event::payload(body);
        let event = Event::parse([&header, body].concat().into()).unwrap();
        if let Ok(Content::Statement { text, .. }) = event.content() {
            let dialect = statement::Dialect {
                sql_mode: random.u64(..),
                is_mariadb: random.bool(),
            };
            statement::Statement::parse(&String::from_utf8_lossy(&text), "s", dialect);
        }
        event.content().is_ok()
    });
}

#[test]
fn damaged_table_maps_and_rows_give_json_or_an_error() {
    let logical_types = logical_types();
    run(&[layout()], |layout, random| {
        let Ok(Some(columns)) = table_map::columns(layout, random.bool()) else {
            return false;
        };
        let storage: Vec<_> = columns.iter().map(|column| column.stored).collect();
        let row: Vec<_> = (0..200)
            .map(|_| {
                if random.bool() {
                    random.u8(..3)
                } else {
                    random.u8(..)
                }
            })
            .collect();
        let mut values = Vec::new();
        let _ = table_map::image(
            &storage,
            &random.u32(..).to_le_bytes(),
            &mut ByteReader(&row),
            &mut values,
        );
        for (stored, raw) in storage
            .iter()
            .zip(values)
            .filter_map(|(stored, raw)| Some((*stored, raw?)))
        {
            let decoder = Decoder {
                stored,
                logical_type: random.choice(&logical_types).unwrap().clone(),
            };
            writes_json(|out| decoder.encode(raw, out));
        }
        true
    });
}

#[test]
fn damaged_documents_and_compressed_values_give_json_or_an_error() {
    let compressed_column = StorageType::Varying {
        prefix: 1,
        is_compressed: true,
    };
    for (stored, sample) in [
        (StorageType::Json { prefix: 4 }, document()),
        (compressed_column, compressed(&[7; 99])),
    ] {
        run(&[sample], |raw, _| {
            writes_json(|out| {
                Decoder {
                    stored,
                    logical_type: LogicalType::Plain,
                }
                .encode(raw, out)
            })
        });
    }
}

#[test]
fn damaged_text_and_addresses_give_json_or_an_error() {
    let logical_types = logical_types();
    run(&[&b"\0a\0b"[..], &[0; 16]], |raw, random| {
        let stored = StorageType::Padded {
            length: *random.choice(&[4, 16]).unwrap(),
        };
        writes_json(|out| {
            Decoder {
                stored,
                logical_type: random.choice(&logical_types).unwrap().clone(),
            }
            .encode(raw, out)
        })
    });
}

#[test]
fn damaged_query_values_give_json_or_an_error() {
    use Codec::*;
    let codecs = [
        Bit,
        NonZero,
        Number,
        Single,
        Double,
        Text,
        Base64,
        Date,
        Timestamp { utc: true },
        Time,
    ];
    run(
        &["2024-03-05 10:20:30.5", "-838:59:59", "0012.50", "1e20"],
        |raw, random| writes_json(|out| random.choice(&codecs).unwrap().encode(raw, out)),
    );
}

#[test]
fn a_document_that_holds_itself_is_refused() {
    let endless = Decoder {
        stored: StorageType::Json { prefix: 4 },
        logical_type: LogicalType::Plain,
    };
    assert!(
        endless
            .encode(&[2, 2, 0, 10, 0, 2, 0, 0, 2, 0, 0], &mut Vec::new())
            .is_err()
    );
}

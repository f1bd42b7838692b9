//! Inserts, updates and deletes. Apart from deletes, a script has only writes that its mode should detect.

use std::ops::Range;

use super::generator::{Event, Generator, statement};
use super::model::{Key, code_of, value};
use super::{Effect, Step};
use crate::suites::differential::mode::Method;

pub(super) const EVENTS: &[Event] = &[
    ("insert", insert),
    ("insert with a late stamp", insert_with_late_stamp),
    ("insert a taken code", insert_taken_code),
    ("update", update),
    ("update", update),
    ("change a row's key", change_row_key),
    ("delete", delete),
    ("delete", delete),
    ("delete and insert again", delete_and_insert_again),
];

fn insert(generator: &mut Generator) -> Option<Vec<Step>> {
    // More than the 100 rows below the top that a serial cursor reads again.
    let count = if generator.chance(25) {
        130
    } else {
        generator.rng.u32(1..6)
    };
    let ids = new_ids(generator, count);
    let salt = generator.fresh_number();
    let table = &generator.table;
    statement(
        Effect::Write,
        table.insert("t", &ids, &code_of("k"), table.now(), salt),
    )
}

/// An application stamps a row by its own clock, some time before the transaction begins.
fn insert_with_late_stamp(generator: &mut Generator) -> Option<Vec<Step>> {
    let mut steps = insert(generator)?;
    if generator.chance(50) {
        steps.push(Step::Sync { is_full: false });
    }
    let ids = new_ids(generator, 2);
    let salt = generator.fresh_number();
    let stamp = late_stamp(generator);
    steps.extend(statement(
        Effect::Write,
        generator.table.insert("t", &ids, &code_of("k"), &stamp, salt),
    )?);
    Some(steps)
}

/// Rows that only the second column of the key tells apart.
pub(super) fn insert_taken_code(generator: &mut Generator) -> Option<Vec<Step>> {
    if generator.table.key == Key::Code {
        return None;
    }
    let code = code_of(&old_id(generator).to_string());
    let ids = new_ids(generator, 2);
    let salt = generator.fresh_number();
    statement(
        Effect::Write,
        generator
            .table
            .insert("t", &ids, &code, generator.table.now(), salt),
    )
}

pub(super) fn update(generator: &mut Generator) -> Option<Vec<Step>> {
    if !generator.sees_updates() {
        return None;
    }
    let index = generator.rng.usize(..generator.table.columns.len());
    let column = generator.table.columns[index].clone();
    let value = value(column.r#type, "id", generator.fresh_number());
    let stamp = match generator.rng.u8(..3) {
        0 if generator.mode.method != Method::Timestamp => "at".into(),
        1 => late_stamp(generator),
        _ => generator.table.now().into(),
    };
    let rows = some_rows(generator);
    statement(
        Effect::Write,
        format!(
            "UPDATE t SET {} = {value}, at = {stamp} WHERE {rows}",
            column.name
        ),
    )
}

fn change_row_key(generator: &mut Generator) -> Option<Vec<Step>> {
    let old = old_id(generator);
    let new = new_ids(generator, 1).start;
    let code = code_of(&new.to_string());
    let now = generator.table.now();
    statement(
        Effect::Write,
        format!("UPDATE t SET id = {new}, code = {code}, at = {now} WHERE id = {old}"),
    )
}

pub(super) fn delete(generator: &mut Generator) -> Option<Vec<Step>> {
    statement(
        Effect::Write,
        format!("DELETE FROM t WHERE {}", some_rows(generator)),
    )
}

fn delete_and_insert_again(generator: &mut Generator) -> Option<Vec<Step>> {
    if !generator.sees_updates() {
        return None;
    }
    let id = old_id(generator);
    let salt = generator.fresh_number();
    let insert = generator
        .table
        .insert("t", &(id..id + 1), &code_of("k"), generator.table.now(), salt);
    Some(vec![generator.migration(
        Effect::Write,
        vec![format!("DELETE FROM t WHERE id = {id}"), insert],
    )])
}

/// Well inside the default lookback of five minutes, also when the machine is slow.
fn late_stamp(generator: &mut Generator) -> String {
    let seconds = ["0.02", "2", "90"][generator.rng.usize(..3)];
    format!("{} - INTERVAL '{seconds}' SECOND", generator.table.now())
}

fn new_ids(generator: &mut Generator, count: u32) -> Range<u32> {
    let first = generator.table.ids.end;
    generator.table.ids.end += count;
    first..generator.table.ids.end
}

fn old_id(generator: &mut Generator) -> u32 {
    generator.rng.u32(generator.table.ids.clone())
}

/// A condition for one row, the first or the last few, or rows all over the table.
fn some_rows(generator: &mut Generator) -> String {
    let ids = generator.table.ids.clone();
    match generator.rng.u8(..6) {
        0 => format!("id < {}", ids.start + 3),
        1 => format!("id >= {}", ids.end - 3),
        2 | 3 => format!("id = {}", old_id(generator)),
        _ => format!("id % 11 = {}", generator.rng.u8(..11)),
    }
}

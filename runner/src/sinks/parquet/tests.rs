//! Merges random changes into small files in memory, with kills between any two writes.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;
use tidemark_protocol::{Error, Result};

use super::footer::Footer;
use super::parts::{PartFiles, Parts, Shape};
use super::read::for_each_row;
use super::schema::FileColumn;
use super::table::file_columns;
use crate::source::selection::tests::{select_all, stream};
use crate::table::{DataType, Layout, Mode, Sorter, Value, Values};

const FILE_SIZE: usize = 1_000;

struct Memory<'a> {
    files: &'a mut Vec<Vec<u8>>,
    writes_left: usize,
}

impl PartFiles for Memory<'_> {
    fn read(&self, number: usize) -> Result<Vec<u8>> {
        Ok(self.files[number].clone())
    }

    fn write(&mut self, number: usize, bytes: Vec<u8>) -> Result<()> {
        self.writes_left = self
            .writes_left
            .checked_sub(1)
            .ok_or_else(|| Error::transient("killed"))?;
        match self.files.get_mut(number) {
            Some(file) => *file = bytes,
            None => self.files.insert(number, bytes),
        }
        Ok(())
    }
}

fn shape() -> Shape {
    let selection = select_all(json!({"streams": [stream("a")]}));
    let layout = Layout::new(&selection.streams[0], &selection, Mode::Current).unwrap();
    Shape {
        columns: file_columns(&layout),
        layout,
        keeps_newer: false,
        file_size: FILE_SIZE,
    }
}

/// Each change is a key and its version, or `None` for a deletion. Returns the number of files written.
fn run(files: &mut Vec<Vec<u8>>, changes: &[(i64, Option<i64>)], most_writes: usize) -> Result<usize> {
    let mut sorter = Sorter::default();
    for (id, version) in changes {
        let (mut key, mut row) = (Vec::new(), vec![u8::from(version.is_none())]);
        Value::Integer(*id).write_key(&mut key);
        for value in [
            Value::Integer(*id),
            version.map_or(Value::Null, Value::Integer),
            Value::Null,
        ] {
            value.write(&mut row);
        }
        sorter.memory.push(&key, &[&row]);
    }
    let footers = files.iter().map(|file| Footer::parse(file).unwrap()).collect();
    let mut parts = Parts::open(
        Memory {
            files,
            writes_left: most_writes,
        },
        shape(),
        footers,
    )?;
    parts.merge(sorter.finish()?)?;
    Ok(most_writes - parts.files.writes_left)
}

fn rows(files: &[Vec<u8>]) -> Vec<(i64, i64)> {
    let mut rows = Vec::new();
    let columns = shape().columns;
    for file in files {
        let visit = |row: Values<'_>| {
            if let (Value::Integer(id), Value::Integer(version)) = (row.get(0), row.get(1)) {
                rows.push((id, version));
            }
            Ok(())
        };
        for_each_row(file.clone(), &columns, visit).unwrap();
    }
    rows.sort();
    rows
}

#[test]
fn a_kill_loses_no_row_and_the_next_run_leaves_each_key_once() {
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        let (mut files, mut table) = (Vec::new(), BTreeMap::new());
        for version in 0..20 {
            let (start, span, share_deleted) = (random.i64(-100..100), random.i64(1..150), random.f32());
            let change = |_| {
                (
                    start + random.i64(0..span),
                    (random.f32() > share_deleted).then_some(version),
                )
            };
            let changes: Vec<_> = (0..span * 2).map(change).collect();
            let mut untouched = table.clone();
            for (id, version) in &changes {
                untouched.remove(id);
                match version {
                    Some(version) => table.insert(*id, *version),
                    None => table.remove(id),
                };
            }
            let mut most_writes = random.usize(..4);
            while run(&mut files, &changes, most_writes).is_err() {
                let found = rows(&files);
                assert!(
                    untouched
                        .iter()
                        .all(|(id, version)| found.contains(&(*id, *version))),
                    "seed {seed}"
                );
                most_writes += random.usize(..3);
            }
            assert_eq!(rows(&files), Vec::from_iter(table.clone()), "seed {seed}");
            let sizes = files
                .iter()
                .map(|file| Footer::parse(file).unwrap().size)
                .filter(|size| *size > 0);
            assert!(
                sizes.clone().count() <= 2 * sizes.sum::<usize>() / FILE_SIZE + 1,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn only_the_file_with_a_changed_key_is_written() {
    let mut files = Vec::new();
    let all: Vec<_> = (0..300).map(|id| (id, Some(0))).collect();
    assert!(run(&mut files, &all, usize::MAX).unwrap() > 10);
    assert_eq!(run(&mut files, &all, usize::MAX).unwrap(), 0);
    assert_eq!(
        run(&mut files, &[(150, Some(1)), (900, None)], usize::MAX).unwrap(),
        1
    );
}

#[test]
fn a_row_at_a_time_fills_one_file_after_another() {
    let mut files = Vec::new();
    for id in 0..100 {
        run(&mut files, &[(id, Some(0))], usize::MAX).unwrap();
    }
    assert_eq!((rows(&files).len(), files.len()), (100, 5));
}

#[test]
fn the_first_file_gains_a_column_last_even_if_it_is_empty() {
    let mut files = Vec::new();
    for (ids, version) in [(0..100, Some(0)), (0..40, None)] {
        run(
            &mut files,
            &ids.map(|id| (id, version)).collect::<Vec<_>>(),
            usize::MAX,
        )
        .unwrap();
    }
    assert!(Footer::parse(&files[0]).unwrap().is_empty());
    for _ in 0..files.len() {
        let footers: Vec<_> = files.iter().map(|file| Footer::parse(file).unwrap()).collect();
        assert_eq!(footers[0].columns, shape().columns);
        let mut wider = shape();
        wider.columns.push(FileColumn {
            name: "new".to_owned(),
            data_type: DataType::Text,
        });
        // Each attempt is killed after one write.
        let _ = Parts::open(
            Memory {
                files: &mut files,
                writes_left: 1,
            },
            wider,
            footers,
        );
    }
    assert_eq!(
        Footer::parse(&files[0]).unwrap().columns.last().unwrap().name,
        "new"
    );
}

use super::*;

fn column(name: &str) -> ColumnBasis {
    ColumnBasis {
        name: name.into(),
        kind: "int".into(),
        width: 4,
        ..ColumnBasis::default()
    }
}

fn part(id: &str) -> Part {
    Part {
        id: id.into(),
        files: "1".into(),
        ..Part::default()
    }
}

fn table() -> Basis {
    let mood = ColumnBasis {
        labels: labels(["sad", "glad"]),
        ..column("mood")
    };
    let columns = vec![column("id"), column("v"), mood];
    Basis {
        key: vec!["id".into()],
        columns,
        parts: vec![part("a"), part("b")],
        ..Basis::default()
    }
}

/// The saved basis passes through JSON, as it does between two runs.
fn compare_after(change: impl FnOnce(&mut Basis)) -> Comparison {
    let saved: Basis = serde_json::from_value(serde_json::json!(table())).unwrap();
    let mut present = table();
    change(&mut present);
    present.compare(Some(&saved))
}

fn widen_second_column(basis: &mut Basis) {
    basis.columns[1].width = 8;
    basis.columns[1].version = "2".into();
}

fn rewrite(basis: &mut Basis, contents: PartContents) {
    basis.parts[0] = Part {
        files: "2".into(),
        contents,
        ..part("a")
    };
}

#[test]
fn harmless_changes_make_no_row_stale() {
    let changes: [fn(&mut Basis); 7] = [
        |_| {},
        widen_second_column,
        |basis| basis.columns[2].labels = labels(["sad", "glad", "mad"]),
        |basis| basis.columns.truncate(2),
        |basis| basis.parts.truncate(1),
        |basis| {
            basis.parts.push(Part {
                contents: PartContents::Unchanged,
                ..part("c")
            })
        },
        |basis| rewrite(basis, PartContents::Unchanged),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let comparison = compare_after(change);
        assert!(
            comparison.stale.is_empty() && comparison.doubt == Doubt::None,
            "{index}: {comparison:?}"
        );
    }
}

#[test]
fn a_new_column_or_a_renamed_label_makes_only_rows_with_a_value_stale() {
    assert_eq!(
        compare_after(|basis| basis.columns.push(column("c"))).stale,
        StaleRows::column("c")
    );
    assert_eq!(
        compare_after(|basis| basis.columns[2].labels = labels(["low", "glad"])).stale,
        StaleRows::column("mood")
    );
}

#[test]
fn an_attached_or_reloaded_partition_makes_only_its_rows_stale() {
    assert_eq!(
        compare_after(|basis| basis.parts.push(part("c"))).stale,
        StaleRows::part("c")
    );
    assert_eq!(
        compare_after(|basis| basis.parts[1].membership = "2".into()).stale,
        StaleRows::part("b")
    );
    assert_eq!(
        compare_after(|basis| rewrite(basis, PartContents::Unknown)).stale,
        StaleRows::part("a")
    );
}

#[test]
fn another_table_type_or_column_makes_every_row_stale() {
    let changes: [fn(&mut Basis); 5] = [
        |basis| basis.table = "other".into(),
        |basis| basis.columns[1].kind = "text".into(),
        |basis| basis.columns[1].width = 2,
        |basis| basis.columns[1].identity = "other".into(),
        |basis| {
            rewrite(basis, PartContents::Copied);
            basis.columns[1].version = "2".into();
        },
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let comparison = compare_after(change);
        assert!(
            comparison.stale.is_everything() && !comparison.has_new_keys,
            "{index}: {comparison:?}"
        );
    }
}

#[test]
fn a_copy_or_a_rewrite_for_a_wider_type_leaves_a_doubt() {
    assert_eq!(
        compare_after(|basis| rewrite(basis, PartContents::Copied)).doubt,
        Doubt::Rebuilt
    );
    let widened = compare_after(|basis| {
        rewrite(basis, PartContents::Unknown);
        widen_second_column(basis);
    });
    assert_eq!(
        (widened.doubt, widened.stale),
        (Doubt::Widened, StaleRows::default())
    );
}

#[test]
fn another_key_or_another_type_of_it_gives_rows_new_keys() {
    assert!(compare_after(|basis| basis.key.push("v".into())).has_new_keys);
    assert!(compare_after(|basis| basis.columns[0].kind = "text".into()).has_new_keys);
    assert!(!compare_after(|basis| basis.columns[0].width = 8).has_new_keys);
}

#[test]
fn a_column_that_comes_back_after_a_run_without_it_makes_every_row_stale() {
    let mut without = table();
    without.columns.remove(1);
    assert!(without.compare(Some(&table())).stale.is_empty());
    assert!(table().compare(Some(&without)).stale.is_everything());
}

#[test]
fn an_added_column_is_remembered_from_run_to_run() {
    let with = || Basis {
        columns: [table().columns, vec![column("c")]].concat(),
        ..table()
    };
    let (mut second, mut third) = (with(), with());
    second.compare(Some(&table()));
    assert!(third.compare(Some(&second)).stale.is_empty());
    assert_eq!(third.added_columns().collect::<Vec<_>>(), ["c"]);
}

//! Events that add, drop and alter columns.

use super::generator::{Event, Generator, statement};
use super::model::{Column, Key, Type, code_of};
use super::{Effect, Step, writes};

pub(super) const EVENTS: &[Event] = &[
    ("add a column with a default", add_with_default),
    ("add a generated column", add_generated),
    ("drop a column", drop_column),
    ("drop a column and add it again", drop_and_add_again),
    ("swap two columns' names", swap_names),
    ("rename a label", rename_label),
    ("change a type", change_type),
    ("change a type with USING", change_type_with_using),
    ("change the key", change_key),
    ("change the collation", change_collation),
    ("write between two ALTERs", write_between_alters),
    ("move a column", move_column),
    (
        "ALTER under NO_BACKSLASH_ESCAPES",
        alter_without_backslash_escapes,
    ),
    ("add AUTO_INCREMENT", add_auto_increment),
];

pub(super) const HARMLESS: &[Event] = &[
    ("add an empty column", add_empty),
    ("widen a varchar", widen_varchar),
    ("add a label", add_label),
];

fn add_with_default(generator: &mut Generator) -> Option<Vec<Step>> {
    let name = new_column(generator, Type::Int);
    let position = position(generator);
    statement(
        Effect::Ddl,
        format!("ALTER TABLE t ADD {name} int NOT NULL DEFAULT 7{position}"),
    )
}

fn add_generated(generator: &mut Generator) -> Option<Vec<Step>> {
    generator.table.has_altered_columns = true;
    let name = format!("c{}", generator.fresh_number());
    statement(
        Effect::Ddl,
        format!("ALTER TABLE t ADD {name} bigint GENERATED ALWAYS AS (id * 2) STORED"),
    )
}

fn add_empty(generator: &mut Generator) -> Option<Vec<Step>> {
    statement(
        Effect::Harmless,
        format!("ALTER TABLE t ADD {} int", new_column(generator, Type::Int)),
    )
}

fn drop_column(generator: &mut Generator) -> Option<Vec<Step>> {
    statement(
        Effect::Ddl,
        format!("ALTER TABLE t DROP {}", remove_column(generator)?.name),
    )
}

fn drop_and_add_again(generator: &mut Generator) -> Option<Vec<Step>> {
    let column = remove_column(generator)?;
    let default = if generator.chance(50) { " DEFAULT '5'" } else { "" };
    let drop = format!("DROP {}", column.name);
    let add = format!(
        "ADD {} {}{default}",
        column.name,
        generator.table.type_name(column.r#type)
    );
    generator.table.columns.push(column);
    if generator.chance(30) {
        return statement(Effect::Ddl, format!("ALTER TABLE t {drop}, {add}"));
    }
    let mut steps = statement(Effect::Ddl, format!("ALTER TABLE t {drop}"))?;
    if generator.chance(30) {
        steps.push(Step::Sync { is_full: false });
    }
    steps.extend(statement(Effect::Ddl, format!("ALTER TABLE t {add}"))?);
    Some(steps)
}

/// Prefers two columns of one type, whose swap leaves the schema as it was.
fn swap_names(generator: &mut Generator) -> Option<Vec<Step>> {
    let index = generator.rng.usize(1..generator.table.columns.len());
    let columns = &mut generator.table.columns;
    let other_index = columns[..index]
        .iter()
        .position(|other| other.r#type == columns[index].r#type);
    let other_index = other_index.unwrap_or(0);
    let one = columns[index].name.clone();
    let other = columns[other_index].name.clone();
    columns[index].name.clone_from(&other);
    columns[other_index].name.clone_from(&one);
    let renames = [(&*one, "spare"), (&*other, &*one), ("spare", &*other)];
    let renames = renames.map(|(from, to)| format!("ALTER TABLE t RENAME COLUMN {from} TO {to}"));
    Some(vec![generator.migration(Effect::Ddl, renames.into())])
}

/// MySQL keeps a row's label by its text, so there only the letter case can change.
fn rename_label(generator: &mut Generator) -> Option<Vec<Step>> {
    let index = generator.rng.usize(..2);
    let old = generator.table.labels[index].clone();
    if generator.table.is_postgres() {
        let new = format!("label{}", generator.fresh_number());
        generator.table.labels[index] = new.clone();
        return statement(
            Effect::Ddl,
            format!("ALTER TYPE mood RENAME VALUE '{old}' TO '{new}'"),
        );
    }
    if old == old.to_uppercase() {
        return None;
    }
    generator.table.labels[index] = old.to_uppercase();
    statement(
        Effect::Ddl,
        format!("ALTER TABLE t MODIFY mood enum({})", generator.table.label_list()),
    )
}

fn add_label(generator: &mut Generator) -> Option<Vec<Step>> {
    let label = format!("label{}", generator.fresh_number());
    generator.table.labels.push(label.clone());
    if generator.table.is_postgres() {
        return statement(Effect::Harmless, format!("ALTER TYPE mood ADD VALUE '{label}'"));
    }
    statement(
        Effect::Harmless,
        format!("ALTER TABLE t MODIFY mood enum({})", generator.table.label_list()),
    )
}

/// Widens a number, rounds it, or turns it into text.
fn change_type(generator: &mut Generator) -> Option<Vec<Step>> {
    let types = [
        Type::Int,
        Type::Bigint,
        Type::Decimal { scale: 1 },
        Type::Decimal { scale: 3 },
        Type::Varchar { length: 30 },
    ];
    let new = types[generator.rng.usize(..types.len())];
    let index = find_column(generator, |old| {
        old != new && !matches!(old, Type::Varchar { .. })
    })?;
    statement(Effect::Ddl, retype(generator, index, new))
}

/// The type may stay as it is, while every value changes.
fn change_type_with_using(generator: &mut Generator) -> Option<Vec<Step>> {
    if !generator.table.is_postgres() {
        return None;
    }
    let index = find_column(generator, |_| true)?;
    let Column { name, r#type } = generator.table.columns[index].clone();
    let (new, using) = match r#type {
        Type::Varchar { .. } if generator.chance(50) => (Type::Int, format!("length({name})")),
        Type::Varchar { .. } => (r#type, format!("left('u' || {name}, 20)")),
        _ => (r#type, format!("{name} + 1")),
    };
    let mut sql = format!("{} USING {using}", retype(generator, index, new));
    if new != r#type {
        // USING does not convert the default.
        sql = sql.replacen(
            "ALTER TABLE t",
            &format!("ALTER TABLE t ALTER {name} DROP DEFAULT,"),
            1,
        );
    }
    statement(Effect::Ddl, sql)
}

fn widen_varchar(generator: &mut Generator) -> Option<Vec<Step>> {
    let index = find_column(generator, |r#type| matches!(r#type, Type::Varchar { .. }))?;
    let Type::Varchar { length } = generator.table.columns[index].r#type else {
        return None;
    };
    statement(
        Effect::Harmless,
        retype(generator, index, Type::Varchar { length: length + 20 }),
    )
}

fn change_key(generator: &mut Generator) -> Option<Vec<Step>> {
    let key = [Key::Id, Key::Code, Key::CodeAndId][generator.rng.usize(..3)];
    // The key of a partitioned table must have the column that partitions it.
    if key == generator.table.key || (key == Key::Code && generator.table.is_partitioned) {
        return None;
    }
    generator.table.key = key;
    let mut steps = Vec::new();
    if key == Key::Code {
        steps = statement(
            Effect::Write,
            format!("DELETE FROM t WHERE code <> {}", code_of("id")),
        )?;
    }
    let drop = if generator.table.is_postgres() {
        "CONSTRAINT t_pkey"
    } else {
        "PRIMARY KEY"
    };
    let sql = format!("ALTER TABLE t DROP {drop}, ADD PRIMARY KEY ({})", key.columns());
    steps.extend(statement(Effect::Ddl, sql)?);
    steps.extend(writes::insert_taken_code(generator).unwrap_or_default());
    Some(steps)
}

fn change_collation(generator: &mut Generator) -> Option<Vec<Step>> {
    let table = &mut generator.table;
    table.sorts_by_bytes = !table.sorts_by_bytes;
    if table.is_postgres() {
        return statement(
            Effect::Ddl,
            format!("ALTER TABLE t ALTER code TYPE {}", table.code_type()),
        );
    }
    statement(
        Effect::Ddl,
        format!("ALTER TABLE t MODIFY code {} NOT NULL", table.code_type()),
    )
}

/// Under MINIMAL row metadata, the write has a layout that neither the state nor the catalog shows.
fn write_between_alters(generator: &mut Generator) -> Option<Vec<Step>> {
    let add = |generator: &mut Generator| {
        let name = new_column(generator, Type::Int);
        let position = position(generator);
        statement(Effect::Ddl, format!("ALTER TABLE t ADD {name} int{position}"))
    };
    let mut steps = add(generator)?;
    let update = if generator.chance(50) {
        writes::update(generator)
    } else {
        None
    };
    steps.extend(update.or_else(|| writes::delete(generator))?);
    let drop = if generator.chance(30) {
        drop_column(generator)
    } else {
        None
    };
    steps.extend(drop.or_else(|| add(generator))?);
    Some(steps)
}

fn move_column(generator: &mut Generator) -> Option<Vec<Step>> {
    if generator.table.is_postgres() {
        return None;
    }
    let index = find_column(generator, |_| true)?;
    let modify = retype(generator, index, generator.table.columns[index].r#type);
    statement(Effect::Ddl, format!("{modify} AFTER id"))
}

/// A parser that takes the backslash for an escape misses the DROP.
fn alter_without_backslash_escapes(generator: &mut Generator) -> Option<Vec<Step>> {
    if generator.table.is_postgres() {
        return None;
    }
    let dropped = remove_column(generator)?.name;
    let added = new_column(generator, Type::Varchar { length: 30 });
    let statements = vec![
        "SET @mode = @@sql_mode, sql_mode = concat(@@sql_mode, ',NO_BACKSLASH_ESCAPES')".into(),
        format!(r"ALTER TABLE t ADD {added} varchar(30) DEFAULT 'D:\', DROP {dropped}"),
        "SET sql_mode = @mode".into(),
    ];
    Some(vec![Step::Sql(Effect::Ddl, statements)])
}

/// Numbers the rows in a column that held NULL.
fn add_auto_increment(generator: &mut Generator) -> Option<Vec<Step>> {
    if generator.table.is_postgres() || generator.table.has_auto_increment {
        return None;
    }
    generator.table.has_auto_increment = true;
    statement(
        Effect::Ddl,
        "ALTER TABLE t MODIFY unset int NOT NULL AUTO_INCREMENT, ADD INDEX (unset)",
    )
}

fn new_column(generator: &mut Generator, r#type: Type) -> String {
    let name = format!("c{}", generator.fresh_number());
    generator.table.has_altered_columns = true;
    generator.table.columns.push(Column {
        name: name.clone(),
        r#type,
    });
    name
}

/// Leaves at least two columns, for later events to work on.
fn remove_column(generator: &mut Generator) -> Option<Column> {
    if generator.table.columns.len() <= 2 {
        return None;
    }
    let index = find_column(generator, |_| true)?;
    generator.table.has_altered_columns = true;
    Some(generator.table.columns.remove(index))
}

fn find_column(generator: &mut Generator, is_wanted: impl Fn(Type) -> bool) -> Option<usize> {
    let columns = &generator.table.columns;
    let indexes: Vec<_> = (0..columns.len())
        .filter(|index| is_wanted(columns[*index].r#type))
        .collect();
    generator.rng.choice(indexes)
}

/// Where MySQL puts a new column.
fn position(generator: &mut Generator) -> &'static str {
    if generator.table.is_postgres() {
        ""
    } else {
        ["", " FIRST", " AFTER id"][generator.rng.usize(..3)]
    }
}

/// Gives a column a type in the model, and returns the statement that does the same.
fn retype(generator: &mut Generator, index: usize, new: Type) -> String {
    let table = &mut generator.table;
    table.has_altered_columns = true;
    table.columns[index].r#type = new;
    let name = &table.columns[index].name;
    let new = table.type_name(new);
    if table.is_postgres() {
        format!("ALTER TABLE t ALTER {name} TYPE {new}")
    } else {
        format!("ALTER TABLE t MODIFY {name} {new}")
    }
}

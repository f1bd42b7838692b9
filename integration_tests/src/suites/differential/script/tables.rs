//! Events that create, reload, replace and rewrite the table or one of its partitions.
//!
//! Loaded rows have old stamps, and other values than the rows that they replace.

use super::generator::{Event, Generator, statement};
use super::model::{FIRST_ID, code_of};
use super::{Effect, Step, writes};
use crate::servers::mysql;

const MAX_LOADED_ROWS: u32 = 400;

/// Rows stay below this id, and empty partitions are added above it.
const ID_LIMIT: u32 = 1_000_000;

pub(super) const EVENTS: &[Event] = &[
    ("truncate and refill", truncate_and_refill),
    ("delete all and refill", delete_and_refill),
    ("swap by rename", swap_by_rename),
    ("drop and recreate", drop_and_recreate),
    // Only some tables are partitioned, so this is listed more often.
    ("attach a filled partition", attach_archive),
    ("attach a filled partition", attach_archive),
    ("attach a filled partition", attach_archive),
    ("remove a partition", remove_archive),
    ("write while unlogged", write_while_unlogged),
];

pub(super) const HARMLESS: &[Event] = &[
    ("add an index", add_index),
    ("rewrite", rewrite),
    ("add an empty partition", add_empty_partition),
];

/// Creates the table `t` and fills it.
pub(super) fn create(generator: &mut Generator) -> Vec<Step> {
    let table = &generator.table;
    let own_columns: String = table
        .columns
        .iter()
        .map(|column| format!("{} {}, ", column.name, table.type_name(column.r#type)))
        .collect();
    let definition = |stamp: &str, mood: &str| {
        format!(
            "CREATE TABLE t (id bigint NOT NULL, code {} NOT NULL, at {stamp}, {own_columns}mood {mood}, body text, \
             unset int, PRIMARY KEY ({}))",
            table.code_type(),
            table.key.columns()
        )
    };
    let mut statements = Vec::new();
    if table.is_postgres() {
        statements.push("CREATE COLLATION english (locale = 'en_US.utf8')".into());
        statements.push(format!("CREATE TYPE mood AS ENUM ({})", table.label_list()));
        let create = definition("timestamptz", "mood");
        if table.is_partitioned {
            statements.push(format!("{create} PARTITION BY RANGE (id)"));
            statements.push(format!(
                "CREATE TABLE live PARTITION OF t FOR VALUES FROM ({FIRST_ID}) TO ({ID_LIMIT})"
            ));
        } else {
            statements.push(create);
        }
        statements.push("ALTER TABLE t ALTER body SET STORAGE EXTERNAL".into());
    } else {
        let numbers = mysql::series(MAX_LOADED_ROWS.into());
        statements.push(format!(
            "CREATE TABLE numbers (n int PRIMARY KEY) SELECT n - 1 n FROM {numbers}"
        ));
        let mut create = definition("datetime(6)", &format!("enum({})", table.label_list()));
        if table.is_partitioned {
            create += &format!(
                " PARTITION BY RANGE (id) (PARTITION archive VALUES LESS THAN ({FIRST_ID}), \
                 PARTITION live VALUES LESS THAN ({ID_LIMIT}))"
            );
        }
        statements.push(create);
    }
    if generator.chance(50) {
        statements.push("CREATE INDEX by_stamp ON t (at)".into());
    }
    statements.push(load(generator, "t"));
    vec![Step::Sql(Effect::Write, statements)]
}

/// Fills an empty table. The ids start again, as after `RESTART IDENTITY`, or continue from the last.
fn load(generator: &mut Generator, name: &str) -> String {
    let first = if generator.chance(70) {
        FIRST_ID
    } else {
        generator.table.ids.end
    };
    let count = generator.rng.u32(200..MAX_LOADED_ROWS);
    let salt = generator.fresh_number();
    let table = &mut generator.table;
    table.ids = first..first + count;
    table.insert(name, &table.ids, &code_of("k"), table.old_stamp(), salt)
}

fn truncate_and_refill(generator: &mut Generator) -> Option<Vec<Step>> {
    let sql = if generator.table.is_postgres() {
        "TRUNCATE t RESTART IDENTITY"
    } else {
        "TRUNCATE t"
    };
    Some(refill_after(generator, Step::Sql(Effect::Ddl, vec![sql.into()])))
}

fn delete_and_refill(generator: &mut Generator) -> Option<Vec<Step>> {
    Some(refill_after(
        generator,
        Step::Sql(Effect::Write, vec!["DELETE FROM t".into()]),
    ))
}

fn drop_and_recreate(generator: &mut Generator) -> Option<Vec<Step>> {
    let [save, restore] = [("spare", "t"), ("t", "spare")].map(|(new, old)| create_like(generator, new, old));
    let statements = vec![save, "DROP TABLE t".into(), restore, "DROP TABLE spare".into()];
    note_new_table(generator);
    let recreate = generator.migration(Effect::Ddl, statements);
    Some(refill_after(generator, recreate))
}

/// Sometimes a sync runs while the table is empty.
fn refill_after(generator: &mut Generator, emptying: Step) -> Vec<Step> {
    let mut steps = vec![emptying];
    if generator.chance(25) {
        steps.push(Step::Sync { is_full: false });
    }
    steps.push(Step::Sql(Effect::Write, vec![load(generator, "t")]));
    steps
}

fn swap_by_rename(generator: &mut Generator) -> Option<Vec<Step>> {
    let mut statements = vec![create_like(generator, "t_new", "t"), load(generator, "t_new")];
    let swap: &[&str] = if generator.table.is_postgres() {
        &[
            "ALTER TABLE t RENAME TO t_old",
            "ALTER TABLE t_new RENAME TO t",
            "DROP TABLE t_old",
            "ALTER INDEX t_new_pkey RENAME TO t_pkey",
        ]
    } else {
        &["RENAME TABLE t TO t_old, t_new TO t", "DROP TABLE t_old"]
    };
    statements.extend(swap.iter().map(ToString::to_string));
    note_new_table(generator);
    Some(vec![generator.migration(Effect::Ddl, statements)])
}

fn create_like(generator: &Generator, new: &str, old: &str) -> String {
    if generator.table.is_postgres() {
        format!("CREATE TABLE {new} (LIKE {old} INCLUDING ALL)")
    } else {
        format!("CREATE TABLE {new} LIKE {old}")
    }
}

/// Postgres's `LIKE` copies no partitions.
fn note_new_table(generator: &mut Generator) {
    generator.table.is_partitioned &= !generator.table.is_postgres();
    generator.table.has_archive = false;
}

/// Adds rows whose ids and stamps lie below every bookmark.
fn attach_archive(generator: &mut Generator) -> Option<Vec<Step>> {
    let table = &generator.table;
    let is_blocked = if table.is_postgres() {
        table.has_archive
    } else {
        table.has_altered_columns
    };
    if !table.is_partitioned || is_blocked {
        return None;
    }
    let first = generator.rng.u32(1..500);
    let salt = generator.fresh_number();
    let table = &generator.table;
    let fill = table.insert(
        "archive",
        &(first..first + 60),
        &code_of("k"),
        table.old_stamp(),
        salt,
    );
    let mut statements = vec![create_like(generator, "archive", "t")];
    if table.is_postgres() {
        statements.push(fill);
        statements.push(format!(
            "ALTER TABLE t ATTACH PARTITION archive FOR VALUES FROM (1) TO ({FIRST_ID})"
        ));
    } else {
        statements.push("ALTER TABLE archive REMOVE PARTITIONING".into());
        statements.push(fill);
        statements.push("ALTER TABLE t EXCHANGE PARTITION archive WITH TABLE archive".into());
        statements.push("DROP TABLE archive".into());
    }
    generator.table.has_archive = true;
    Some(vec![generator.migration(Effect::Ddl, statements)])
}

fn remove_archive(generator: &mut Generator) -> Option<Vec<Step>> {
    if !std::mem::take(&mut generator.table.has_archive) {
        return None;
    }
    if !generator.table.is_postgres() {
        return statement(Effect::Ddl, "ALTER TABLE t TRUNCATE PARTITION archive");
    }
    let mut statements = vec!["DROP TABLE archive".into()];
    if generator.chance(50) {
        statements.insert(0, "ALTER TABLE t DETACH PARTITION archive".into());
    }
    Some(vec![generator.migration(Effect::Ddl, statements)])
}

fn write_while_unlogged(generator: &mut Generator) -> Option<Vec<Step>> {
    if !generator.table.is_postgres() {
        return None;
    }
    let name = if generator.table.is_partitioned {
        "live"
    } else {
        "t"
    };
    let update = writes::update(generator)?;
    let [before, after] = ["UNLOGGED", "LOGGED"].map(|word| format!("ALTER TABLE {name} SET {word}"));
    Some(
        [
            statement(Effect::Ddl, before)?,
            update,
            statement(Effect::Ddl, after)?,
        ]
        .concat(),
    )
}

fn add_index(generator: &mut Generator) -> Option<Vec<Step>> {
    let column = ["at", "id", "mood"][generator.rng.usize(..3)];
    statement(
        Effect::Harmless,
        format!("CREATE INDEX index{} ON t ({column})", generator.fresh_number()),
    )
}

fn rewrite(generator: &mut Generator) -> Option<Vec<Step>> {
    statement(
        Effect::Harmless,
        if generator.table.is_postgres() {
            "VACUUM FULL t"
        } else {
            "OPTIMIZE TABLE t"
        },
    )
}

fn add_empty_partition(generator: &mut Generator) -> Option<Vec<Step>> {
    if !generator.table.is_partitioned {
        return None;
    }
    let first = ID_LIMIT + generator.fresh_number();
    let end = first + 1;
    let sql = if generator.table.is_postgres() {
        format!("CREATE TABLE part{first} PARTITION OF t FOR VALUES FROM ({first}) TO ({end})")
    } else {
        format!("ALTER TABLE t ADD PARTITION (PARTITION part{first} VALUES LESS THAN ({end}))")
    };
    statement(Effect::Harmless, sql)
}

use super::*;

fn describe(sql: &str, sql_mode: u64) -> String {
    let statement = Statement::parse(
        sql,
        "s",
        Dialect {
            sql_mode,
            is_mariadb: false,
        },
    );
    let column = |definition: &Definition| {
        let DeclaredColumn {
            name,
            full_type,
            charset,
        } = &definition.column;
        let position = definition
            .position
            .as_ref()
            .map(|position| format!("{position:?}"));
        format!(
            "{name} {full_type} {} {}",
            charset.as_deref().unwrap_or_default(),
            position.unwrap_or_default()
        )
    };
    let mut parts = Vec::new();
    for (TableName { schema, table }, effect) in &statement.effects {
        match effect {
            Effect::Altered(alter) => parts.extend(alter.changes.iter().map(|change| match &change.edit {
                Edit::Add(added) => format!("add {}", column(added)),
                Edit::Drop(name) => format!("drop {name}"),
                Edit::Rename { from, to } => format!("rename {from} {to}"),
                Edit::Redefine { from, to } => format!("change {from} {}", column(to)),
            })),
            Effect::CopyOf(other) => parts.push(format!("{schema}.{table} from {}", other.table)),
            other => parts.push(format!("{other:?} {schema}.{table}")),
        }
    }
    parts.extend(statement.dropped_schema.map(|schema| format!("Dropped {schema}")));
    if let Some(write) = statement.write {
        parts.extend(
            write
                .targets
                .iter()
                .map(|name| format!("writes {}.{}", name.schema, name.table)),
        );
        parts.extend(write.calls.iter().map(|name| format!("calls {name}")));
    }
    parts
        .iter()
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn only_a_statements_targets_are_affected() {
    for (sql, expected) in [
        ("/* app */ TRUNCATE `a b`.t", "Emptied a b.t"),
        ("CREATE TABLE ghost LIKE t", "s.ghost from t"),
        ("CREATE TABLE IF NOT EXISTS t (id int)", ""),
        (
            "ALTER TABLE t DROP INDEX i, ADD FOREIGN KEY (c) REFERENCES u (id), ALTER c DROP DEFAULT, FORCE",
            "",
        ),
        (
            "ALTER TABLE t ADD PARTITION (PARTITION p VALUES LESS THAN (9))",
            "",
        ),
        (
            "alter table t rename column a to b, rename index i to j",
            "rename a b",
        ),
        (
            "REPLACE LOW_PRIORITY INTO o.sums (n) SELECT count(*) FROM t",
            "writes o.sums, calls count",
        ),
        ("ALTER TABLE u RENAME TO o.t", "o.t from u, Dropped s.u"),
        (
            "ALTER TABLE u EXCHANGE PARTITION p WITH TABLE t",
            "Refilled s.u, Refilled s.t",
        ),
        (
            "SET STATEMENT max_statement_time = 1 FOR ALTER TABLE t DROP PARTITION p, q",
            "Emptied s.t",
        ),
        ("DROP TEMPORARY TABLE t", ""),
        ("UPDATE o AS a SET t = `d`.`f`(2)", "writes s.o, calls `d`.f"),
        ("ALTER IGNORE TABLE t ADD UNIQUE (a)", "Emptied s.t"),
        ("ALTER TABLE t ADD SYSTEM VERSIONING", "Created(None) s.t"),
        ("DROP DATABASE IF EXISTS s", "Dropped s"),
        ("ANALYZE TABLE t", ""),
    ] {
        assert_eq!(describe(sql, 0), expected, "{sql}");
    }
}

#[test]
fn types_are_written_as_in_the_catalog() {
    for (definition, expected) in [
        (
            "INTEGER(5) ZEROFILL NOT NULL COMMENT 'first'",
            "int(5) unsigned not null",
        ),
        ("SERIAL FIRST", "bigint unsigned not null First"),
        ("FLOAT(30)", "double null"),
        (
            "DOUBLE PRECISION (9, 2) DEFAULT -1.5 AFTER `a`",
            r#"double(9,2) null After("a")"#,
        ),
        ("NATIONAL CHARACTER VARYING(9)", "varchar(9) null utf8mb3"),
        ("TEXT CHARACTER SET binary", "blob null"),
        (
            "CHAR(3) COLLATE latin1_bin CHECK (c IS NOT NULL)",
            "char(3) null latin1",
        ),
        ("ENUM('it''s ', \"b\")", "enum('it''s','b') null"),
        ("ENUM(X'ff')", "unknown null"),
        ("INT REFERENCES first (id) ON DELETE SET NULL", "int null"),
    ] {
        assert_eq!(
            describe(&format!("ALTER TABLE t ADD c {definition}"), 0),
            format!("add c {expected}")
        );
    }
}

#[test]
fn quotes_and_comments_are_read_as_the_server_read_them() {
    for (sql_mode, clauses, expected) in [
        (Dialect::NO_BACKSLASH_ESCAPES, r"COMMENT 'D:\', DROP a", "drop a"),
        (0, r"COMMENT 'D:\', DROP a', DROP b", "drop b"),
        (
            Dialect::ANSI_QUOTES,
            r#"DROP "a\", DROP "b""c""#,
            r#"drop a\, drop b"c"#,
        ),
        (0, r#"COMMENT "\", DROP a", DROP b"#, "drop b"),
        (
            0,
            "/*!80000 DROP a, */ /* 99999 DROP b, */ /*M!100000 DROP c, */ DROP d",
            "drop a, drop d",
        ),
        (
            0,
            "ALTER a SET DEFAULT (1--1), DROP b -- , DROP c\n, DROP d # , DROP e",
            "drop b, drop d",
        ),
        (0, "ALTER a SET DEFAULT (2*/* ' */3), DROP b", "drop b"),
    ] {
        assert_eq!(
            describe(&format!("ALTER TABLE t {clauses}"), sql_mode),
            expected,
            "{clauses}"
        );
    }
}

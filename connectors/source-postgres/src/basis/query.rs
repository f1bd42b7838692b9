//! Builds the catalog query whose rows are [`TableDefinition`](super::TableDefinition)s.

use crate::platform::Platform;
use crate::quote;
use crate::storage::Storage;
use crate::table::{POLICY_APPLIES_TO_ROLE, Table, TableKind};
use crate::types::Oid;

/// Object ids below this one belong to built-in objects.
const FIRST_USER_OID: Oid = 16_384;

/// What the query needs to know of a table.
#[derive(Clone, PartialEq)]
pub(crate) struct Subject {
    pub(super) oid: Oid,
    kind: TableKind,
    has_children: bool,
    has_row_security: bool,
    has_user_types: bool,
}

impl Subject {
    pub(super) fn of(table: &Table) -> Self {
        Self {
            oid: table.oid,
            kind: table.kind,
            has_children: table.has_children,
            has_row_security: table.has_row_security,
            has_user_types: table
                .columns
                .iter()
                .any(|column| column.type_oid >= FIRST_USER_OID),
        }
    }
}

/// Subqueries that none of the tables needs are left out, because planning them takes time.
pub(super) fn definitions_query(tables: &[Subject], platform: &Platform) -> String {
    let any = |has: fn(&Subject) -> bool| tables.iter().any(has);
    // The subqueries for the relations one level below, and for the pieces of the definition's `text`.
    let mut below = Vec::new();
    let mut texts = vec!["''"];
    let storage = Storage::expression(platform);
    // A partition was created attached if one of its `pg_attribute` rows is still from the command that made
    // its row type: ATTACH PARTITION updates them all. TimescaleDB updates them in every new chunk too, so a
    // chunk only has to be attached by the transaction that made its row type.
    let children = format!(
        "SELECT inhrelid, tree.attached || '/' || i.xmin,
                tree.is_born_attached AND CASE
           WHEN c.relispartition THEN EXISTS (
             SELECT FROM pg_type t JOIN pg_attribute a ON a.xmin = t.xmin AND a.cmin = t.cmin
             WHERE t.oid = c.reltype AND a.attrelid = c.oid AND a.attnum > 0 AND a.attinhcount > 0)
           ELSE {storage} IN ('hypertable', 'compressed_hypertable')
             AND EXISTS (SELECT FROM pg_type t WHERE t.oid = c.reltype AND t.xmin = i.xmin) END
         FROM pg_inherits i JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = tree.oid"
    );
    // A fork's catalogs may have no transaction ids.
    let (children, column_version, snapshot) = match platform.fork {
        None => (children.as_str(), "a.xmin::text", "pg_current_snapshot()::text"),
        Some(_) => (
            "SELECT inhrelid, '/', false FROM pg_inherits WHERE inhparent = tree.oid",
            "''",
            "''",
        ),
    };
    if any(|table| table.has_children || table.kind == TableKind::Derived) {
        below.push(children);
    }
    if any(|table| table.kind == TableKind::Derived) {
        below.push(
            "SELECT refobjid, tree.attached, tree.is_born_attached FROM pg_class v JOIN pg_rewrite r ON ev_class = v.oid
             JOIN pg_depend ON classid = r.tableoid AND objid = r.oid AND refclassid = v.tableoid
             WHERE v.oid = tree.oid AND v.relkind = 'v'",
        );
        texts.push(
            "(SELECT string_agg(concat(pg_get_viewdef(v.oid), ARRAY(
                SELECT refobjsubid FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
                WHERE ev_class = v.oid AND refobjsubid > 0 ORDER BY 1)), ';' ORDER BY relname, relnamespace)
              FROM pg_class v WHERE relkind = 'v' AND v.oid = ANY (ARRAY(SELECT oid FROM tree)))",
        );
        texts.push("(SELECT concat(ftserver, ftoptions) FROM pg_foreign_table WHERE ftrelid = root)");
    }
    let policies = format!(
            "(SELECT string_agg(concat_ws(' ', polpermissive, polroles, pg_get_expr(polqual, polrelid),
                                          {POLICY_APPLIES_TO_ROLE}),
                                ';' ORDER BY polrelid, polname)
              FROM pg_policy WHERE polrelid = ANY (ARRAY(SELECT oid FROM tree)) AND polcmd IN ('r', '*')
                AND (row_security_active(root) AND polrelid = root OR (SELECT relkind = 'v' FROM pg_class WHERE oid = root)))"
    );
    if any(|table| table.has_row_security || table.kind == TableKind::Derived) {
        texts.push(&policies);
    }
    let tree = if below.is_empty() {
        String::new()
    } else {
        format!(
            "UNION SELECT below.* FROM tree, LATERAL ({}) AS below",
            below.join(" UNION ALL ")
        )
    };
    let types = if any(|table| table.has_user_types) {
        USER_TYPES
    } else {
        "SELECT '{}'::name[] AS labels, NULL AS attributes"
    };
    format!(
        "SELECT root, (
           WITH RECURSIVE tree(oid, attached, is_born_attached) AS (SELECT root, ''::text, true {tree})
           SELECT json_build_object(
             'text', concat({}), 'snapshot', {snapshot},
             'columns_ever', (SELECT relnatts FROM pg_class WHERE oid = root),
             'parts', ARRAY(SELECT json_build_object('oid', c.oid::int8, 'file', c.relfilenode::int8,
                                                     'toast', c.reltoastrelid::int8, 'attached', attached,
                                                     'is_born_attached', is_born_attached, 'storage', {storage},
                                                     'parent', (SELECT coalesce(min(inhparent::int8), 0) FROM pg_inherits WHERE inhrelid = c.oid))
                            FROM (SELECT oid, max(attached) AS attached, bool_and(is_born_attached AND attached <> '') AS is_born_attached
                                  FROM tree GROUP BY oid) AS found
                            JOIN pg_class c USING (oid) WHERE c.relkind NOT IN ('p', 'v') ORDER BY c.oid),
             'columns', (SELECT coalesce(json_object_agg(a.attnum, json_build_object(
                           'version', {column_version}, 'labels', types.labels,
                           'computation', concat((SELECT oid FROM pg_attrdef WHERE a.attgenerated <> '' AND (adrelid, adnum) = (root, a.attnum)),
                                                 types.attributes))), '{{}}')
                         FROM pg_attribute a, LATERAL ({types}) AS types WHERE a.attrelid = root AND a.attnum > 0 AND NOT a.attisdropped)))
         FROM unnest({}) AS root",
        texts.join(", "),
        quote::oids(tables.iter().map(|table| table.oid))
    )
}

/// The enum labels and the composite attributes in the type of column `a`, at any depth.
const USER_TYPES: &str = "WITH RECURSIVE used(oid) AS (
      SELECT a.atttypid WHERE a.atttypid >= 16384
      UNION SELECT inner_type FROM used JOIN pg_type t USING (oid), LATERAL (
        SELECT t.typbasetype UNION ALL SELECT t.typelem
        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0) AS found(inner_type)
      WHERE inner_type >= 16384)
    SELECT ARRAY(SELECT enumlabel FROM used JOIN pg_enum e ON enumtypid = used.oid ORDER BY e.oid) AS labels,
           (SELECT string_agg(f.attnum || ':' || f.atttypid, ',' ORDER BY f.attrelid, f.attnum)
            FROM used JOIN pg_type t USING (oid) JOIN pg_attribute f ON f.attrelid = t.typrelid
            WHERE f.attnum > 0 AND NOT f.attisdropped) AS attributes";

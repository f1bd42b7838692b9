-- Each relation, with a version that changes whenever describe.sql could give a different answer.
WITH written(relation, xid) AS (
    SELECT oid, xmin FROM pg_class WHERE relkind NOT IN ('i', 't')
    UNION ALL SELECT attrelid, xmin FROM pg_attribute WHERE attnum > 0
    UNION ALL SELECT attrelid, t.xmin FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE atttypid >= 16384
    UNION ALL SELECT objoid, xmin FROM pg_description WHERE classoid = 'pg_class'::regclass
    UNION ALL SELECT indrelid, xmin FROM pg_index
    UNION ALL SELECT indrelid, c.xmin FROM pg_index JOIN pg_class c ON c.oid = indexrelid
    UNION ALL SELECT conrelid, xmin FROM pg_constraint
    UNION ALL SELECT adrelid, xmin FROM pg_attrdef
    UNION ALL SELECT ev_class, xmin FROM pg_rewrite
    UNION ALL SELECT inhrelid, xmin FROM pg_inherits
), own AS MATERIALIZED (
    SELECT relation, sum(hashtextextended(xid::text, 0) >> 24) AS version FROM written GROUP BY relation
), links(relation, other) AS (
    -- A description also names the relations that it points to, and their columns.
    SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f'
    UNION ALL SELECT inhrelid, inhparent FROM pg_inherits
    UNION ALL SELECT conrelid, refobjid FROM pg_constraint k JOIN pg_depend ON classid = k.tableoid AND objid = k.oid
              WHERE contype = 'c' AND refclassid = 'pg_class'::regclass
    UNION ALL SELECT ev_class, refobjid FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
              WHERE refclassid = 'pg_class'::regclass
    UNION ALL SELECT adrelid, refobjid FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid
              WHERE refclassid = 'pg_class'::regclass
), linked AS MATERIALIZED (
    SELECT links.relation, sum(version) AS version FROM links JOIN own ON own.relation = other GROUP BY 1
), names(name) AS (
    -- Any description may contain these names, so a change to one makes every table be described again.
    SELECT oid || rolname FROM pg_roles WHERE oid < 16384 OR oid IN (
        SELECT refobjid FROM pg_shdepend WHERE classid = 'pg_class'::regclass
           AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database()))
    UNION ALL SELECT oid || nspname FROM pg_namespace WHERE nspname !~ '^pg_'
    UNION ALL SELECT concat(oid, proname, pronamespace) FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT concat(oid, typname, typnamespace) FROM pg_type WHERE oid >= 16384 AND typrelid = 0 AND typelem = 0
    UNION ALL SELECT oid || enumlabel FROM pg_enum
    UNION ALL SELECT concat(oid, collname, collnamespace) FROM pg_collation WHERE oid >= 16384
    UNION ALL SELECT concat(oid, cfgname, cfgnamespace) FROM pg_ts_config WHERE oid >= 16384
    UNION ALL SELECT concat(oid, opcname, opcnamespace) FROM pg_opclass WHERE oid >= 16384
    UNION ALL SELECT concat(oid, oprnamespace) FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT concat(c.oid, relname, relnamespace, attnum, attname)
              FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relkind = 'c'
)
SELECT c.oid, n.nspname, c.relname,
       concat_ws(' ', c.oid, own.version, linked.version, (SELECT sum(hashtextextended(name, 0)) FROM names))
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN own ON own.relation = c.oid
LEFT JOIN linked ON linked.relation = c.oid

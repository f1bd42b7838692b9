-- Each relation's schema, name and description. Every list has a fixed order, and no id or size appears.
SELECT n.nspname, c.relname, json_strip_nulls(json_build_object(
    'description', obj_description(c.oid, 'pg_class'),
    'properties', json_build_object(
        'database', current_database(),
        'schema', n.nspname,
        'kind', CASE c.relkind WHEN 'r' THEN 'table' WHEN 'p' THEN 'partitioned_table' WHEN 'v' THEN 'view'
                               WHEN 'm' THEN 'materialized_view' ELSE 'foreign_table' END,
        'owner', pg_get_userbyid(c.relowner),
        'columns', (
            SELECT coalesce(json_agg(json_build_object(
                'name', attname,
                'data_type', format_type(atttypid, NULL),
                'declared_type', nullif(format_type(atttypid, atttypmod), format_type(atttypid, NULL)),
                'length', CASE WHEN atttypmod < 0 THEN NULL WHEN atttypid IN (1042, 1043) THEN atttypmod - 4
                               WHEN atttypid IN (1560, 1562) THEN atttypmod END,
                'is_nullable', NOT attnotnull,
                'default', CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END,
                'generated', CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid)
                                  WHEN attidentity <> '' THEN 'identity' END,
                'description', d.description,
                'grants', CASE WHEN attacl IS NOT NULL THEN (
                    SELECT json_agg(json_build_object('user', name, 'privilege_types', privileges) ORDER BY name)
                    FROM (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(grantee) END AS name,
                                 json_agg(DISTINCT privilege_type ORDER BY privilege_type) AS privileges
                          FROM aclexplode(attacl) GROUP BY 1) AS grantees) END
            ) ORDER BY attnum), '[]')
            FROM pg_attribute
            LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = attnum
            LEFT JOIN pg_description d ON objoid = c.oid AND classoid = c.tableoid AND objsubid = attnum
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        'primary_key', (
            SELECT json_agg(attname ORDER BY array_position(conkey, attnum))
            FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
            WHERE conrelid = c.oid AND contype = 'p'),
        'indexes', (
            SELECT json_agg(json_build_object(
                'name', i.relname,
                'columns', (SELECT json_agg(coalesce(attname, pg_get_indexdef(indexrelid, ordinal, true)) ORDER BY ordinal)
                            FROM generate_series(1, indnkeyatts) AS ordinal
                            LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[ordinal - 1]),
                'is_unique', indisunique,
                'is_primary', indisprimary,
                'definition', pg_get_indexdef(indexrelid)
            ) ORDER BY i.relname)
            FROM pg_index JOIN pg_class i ON i.oid = indexrelid
            WHERE indrelid = c.oid AND (indisvalid OR c.relkind = 'p')),
        'constraints', (
            SELECT json_agg(json_build_object('name', conname, 'definition', pg_get_constraintdef(oid)) ORDER BY conname)
            FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'u', 'x')),
        'grants', (
            SELECT json_agg(json_build_object('user', name, 'privilege_types', privileges) ORDER BY name)
            FROM (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(grantee) END AS name,
                         json_agg(DISTINCT privilege_type ORDER BY privilege_type) AS privileges
                  FROM aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) GROUP BY 1) AS grantees),
        'has_row_security', nullif(c.relrowsecurity, false),
        'partition_key', CASE WHEN c.relkind = 'p' THEN pg_get_partkeydef(c.oid) END,
        'partition_bound', pg_get_expr(c.relpartbound, c.oid),
        'sql', CASE WHEN c.relkind IN ('v', 'm') THEN btrim(pg_get_viewdef(c.oid)) END),
    'edges', (
        SELECT json_agg(json_build_object('kind', kind, 'schema', tn.nspname, 'name', t.relname, 'properties', details)
                        ORDER BY kind, tn.nspname, t.relname)
        FROM (
            SELECT 'references', confrelid, json_build_object('foreign_keys', json_agg(json_build_object(
                'name', conname,
                'columns', (SELECT json_agg(attname ORDER BY array_position(conkey, attnum))
                            FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)),
                'target_columns', (SELECT json_agg(attname ORDER BY array_position(confkey, attnum))
                                   FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)),
                'definition', pg_get_constraintdef(k.oid)
            ) ORDER BY conname))
            FROM pg_constraint k
            -- A key to a partitioned table has a hidden copy for each partition.
            WHERE conrelid = c.oid AND contype = 'f'
              AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = k.conparentid AND p.conrelid = c.oid)
            GROUP BY confrelid
            UNION ALL
            SELECT 'derived_from', refobjid, NULL
            FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid
            WHERE ev_class = c.oid AND ev_type = '1' AND refclassid = c.tableoid AND refobjid <> c.oid
            GROUP BY refobjid
            UNION ALL
            SELECT 'child_of', inhparent, NULL FROM pg_inherits WHERE inhrelid = c.oid
        ) AS links(kind, target, details)
        JOIN pg_class t ON t.oid = target AND t.relkind NOT IN ('S', 'c')
        JOIN pg_namespace tn ON tn.oid = t.relnamespace)
))
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace

//! The `_assets` stream: what it says of a table, and what counts as a change.

use std::time::Instant;

use integration_tests::servers::postgres::{Database, Server};
use integration_tests::{Connector, Output, unique_name};
use serde_json::{Value, json};

const SHOP: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE TABLE customers (id bigint PRIMARY KEY, name varchar(40) NOT NULL, mood mood DEFAULT 'calm');
    CREATE TABLE orders (id serial PRIMARY KEY, customer bigint REFERENCES customers, total numeric(8,2));
    CREATE INDEX by_total ON orders (total, abs(customer));
    CREATE VIEW totals AS SELECT name, total FROM orders JOIN customers ON customers.id = customer;";

/// Incremental syncs of `_assets`, each from the state of the one before.
struct AssetSyncs {
    db: Database,
    connector: Connector,
    state: Option<Value>,
}

impl AssetSyncs {
    fn new(db: Database) -> Self {
        Self {
            connector: db.connector(),
            db,
            state: None,
        }
    }

    /// Runs `setup`, and syncs once.
    fn after(setup: &str) -> Self {
        let mut watch = Self::new(Database::new(setup));
        assert_ne!(watch.sync().records().count(), 0);
        watch
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.connector = self.connector.clone().with(key, value);
    }

    #[track_caller]
    fn attempt(&self) -> Output {
        self.connector.read(
            &[self.connector.discover().by_own_cursor("_assets")],
            self.state.as_ref(),
        )
    }

    #[track_caller]
    fn sync(&mut self) -> Output {
        let output = self.attempt().success();
        self.state = Some(json!([output.only("state")]));
        output
    }

    /// Runs `sql`, and requires the next sync to report exactly these changes.
    #[track_caller]
    fn expect(&mut self, sql: &str, expected: &str) {
        self.db.execute(sql);
        assert_eq!(changes(&self.sync()), expected, "after {sql}");
    }

    fn urn(&self, path: &str) -> String {
        format!("urn:postgres:127.0.0.1:table:{}.{path}", self.db.name())
    }
}

/// The changed assets' names, sorted, each prefixed with `+` for created, `~` for updated or `-` for deleted.
fn changes(output: &Output) -> String {
    let label = |asset: &Value| {
        let sign = match asset["_change_type"].as_str().unwrap() {
            "created" => '+',
            "updated" => '~',
            "deleted" => '-',
            other => panic!("unknown change {other}"),
        };
        assert_eq!(asset["_ab_cdc_deleted_at"].is_string(), sign == '-', "{asset}");
        format!("{sign}{}", asset["name"].as_str().unwrap())
    };
    let mut changes: Vec<_> = output.rows("_assets").iter().map(label).collect();
    changes.sort();
    changes.join(" ")
}

#[track_caller]
fn asset(output: &Output, name: &str) -> Value {
    output
        .rows("_assets")
        .into_iter()
        .find(|asset| asset["name"] == name)
        .expect(name)
}

fn urns(output: &Output) -> Vec<String> {
    let mut urns: Vec<_> = output
        .records()
        .map(|record| record.get("urn").as_str().unwrap().into())
        .collect();
    urns.sort();
    urns
}

fn many_tables(count: usize) -> String {
    format!(
        "DO $$ BEGIN FOR n IN 1..{count} LOOP EXECUTE format('CREATE TABLE t%s (id int DEFAULT 0)', n); END LOOP;
         END $$;"
    )
}

#[test]
fn a_table_has_its_columns_comments_keys_indexes_grants_and_edges() {
    let mut watch = AssetSyncs::new(Database::new(&format!(
        "{SHOP} COMMENT ON TABLE orders IS 'What was sold'; COMMENT ON COLUMN orders.total IS 'In euros';
         ALTER TABLE orders ADD CONSTRAINT is_known CHECK (total IS NOT NULL);
         REVOKE ALL ON orders FROM postgres; GRANT UPDATE, INSERT ON orders TO PUBLIC;
         GRANT UPDATE (name) ON customers TO reader"
    )));
    let output = watch.sync();
    assert_eq!(changes(&output), "+customers +orders +totals");

    let orders = asset(&output, "orders");
    assert!(chrono::DateTime::parse_from_rfc3339(orders["_detected_at"].as_str().unwrap()).is_ok());
    let expected = json!({
        "urn": watch.urn("public.orders"), "type": "table", "name": "orders", "source": "postgres",
        "description": "What was sold",
        "properties": {
            "database": watch.db.name(), "schema": "public", "kind": "table", "owner": "postgres",
            "columns": [
                {"name": "id", "data_type": "integer", "is_nullable": false,
                 "default": "nextval('public.orders_id_seq'::regclass)"},
                {"name": "customer", "data_type": "bigint", "is_nullable": true},
                {"name": "total", "data_type": "numeric", "declared_type": "numeric(8,2)", "is_nullable": true,
                 "description": "In euros"},
            ],
            "primary_key": ["id"],
            "indexes": [
                {"name": "by_total", "columns": ["total", "abs(customer)"], "is_unique": false, "is_primary": false,
                 "definition": "CREATE INDEX by_total ON public.orders USING btree (total, abs(customer))"},
                {"name": "orders_pkey", "columns": ["id"], "is_unique": true, "is_primary": true,
                 "definition": "CREATE UNIQUE INDEX orders_pkey ON public.orders USING btree (id)"},
            ],
            "constraints": [{"name": "is_known", "definition": "CHECK ((total IS NOT NULL))"}],
            "grants": [
                {"user": "PUBLIC", "privilege_types": ["INSERT", "UPDATE"]},
                {"user": "reader", "privilege_types": ["SELECT"]},
            ],
        },
        "edges": [{"type": "references", "target_urn": watch.urn("public.customers"), "properties": {"foreign_keys": [{
            "name": "orders_customer_fkey", "columns": ["customer"], "target_columns": ["id"],
            "definition": "FOREIGN KEY (customer) REFERENCES public.customers(id)",
        }]}}],
        "create_time": null, "update_time": null,
        "_change_type": "created", "_detected_at": orders["_detected_at"], "_ab_cdc_deleted_at": null,
    });
    assert_eq!(orders, expected);

    let name = json!({
        "name": "name", "data_type": "character varying", "declared_type": "character varying(40)", "length": 40,
        "is_nullable": false, "grants": [{"user": "reader", "privilege_types": ["UPDATE"]}],
    });
    assert_eq!(asset(&output, "customers")["properties"]["columns"][1], name);
}

#[test]
fn views_and_partitions_point_to_where_they_come_from() {
    let mut watch = AssetSyncs::new(Database::new(&format!(
        "{SHOP} CREATE MATERIALIZED VIEW kept AS SELECT * FROM totals;
         CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
         CREATE TABLE notes (event int REFERENCES events);
         CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER far FOREIGN DATA WRAPPER nothing;
         CREATE FOREIGN TABLE remote (id int) SERVER far"
    )));
    let output = watch.sync();
    for (name, kind, edge, targets) in [
        ("totals", "view", "derived_from", &["customers", "orders"][..]),
        ("kept", "materialized_view", "derived_from", &["totals"]),
        ("early", "table", "child_of", &["events"]),
        ("notes", "table", "references", &["events"]),
        ("events", "partitioned_table", "", &[]),
        ("remote", "foreign_table", "", &[]),
    ] {
        let found = asset(&output, name);
        assert_eq!(found["properties"]["kind"], kind);
        let edges = found["edges"]
            .as_array()
            .unwrap()
            .iter()
            .map(|edge| json!([edge["type"], edge["target_urn"]]));
        let expected = targets
            .iter()
            .map(|target| json!([edge, watch.urn(&format!("public.{target}"))]));
        assert_eq!(edges.collect::<Value>(), expected.collect::<Value>(), "{name}");
    }
    let property = |name, key: &str| {
        asset(&output, name)["properties"][key]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(property("totals", "sql").contains("JOIN public.customers"));
    assert_eq!(property("events", "partition_key"), "RANGE (id)");
    assert_eq!(
        property("early", "partition_bound"),
        "FOR VALUES FROM (0) TO (10)"
    );
}

#[test]
fn writes_and_maintenance_are_no_change() {
    let mut watch = AssetSyncs::after(&format!(
        "{SHOP} CREATE MATERIALIZED VIEW kept AS SELECT * FROM totals"
    ));
    for sql in [
        "INSERT INTO customers VALUES (1, 'a'); INSERT INTO orders (customer) VALUES (1), (1)",
        "UPDATE orders SET total = 1; DELETE FROM orders WHERE id = 1",
        "ANALYZE",
        "VACUUM FREEZE",
        "VACUUM FULL",
        "REINDEX TABLE orders",
        "REINDEX TABLE CONCURRENTLY customers",
        "CLUSTER orders USING orders_pkey",
        "REFRESH MATERIALIZED VIEW kept",
        "TRUNCATE customers, orders RESTART IDENTITY",
        "ALTER TABLE orders ADD gone int; ALTER TABLE orders DROP gone",
        "BEGIN; ALTER TABLE orders ADD undone int; ROLLBACK",
        "CREATE TEMP TABLE scratch (id int)",
    ] {
        watch.expect(sql, "");
    }
    watch.set(
        "jdbc_url_params",
        "options=-c search_path=nowhere -c quote_all_identifiers=on",
    );
    watch.expect("TRUNCATE customers, orders", "");
}

#[test]
fn each_change_to_a_definition_is_an_update() {
    let mut watch = AssetSyncs::after("CREATE TABLE t (id int, note varchar(5))");
    for sql in [
        "ALTER TABLE t ADD extra int",
        "ALTER TABLE t RENAME extra TO more",
        "ALTER TABLE t ALTER more TYPE bigint",
        "ALTER TABLE t DROP more",
        "ALTER TABLE t ALTER note TYPE varchar(9)",
        "ALTER TABLE t ALTER id SET NOT NULL",
        "ALTER TABLE t ALTER note SET DEFAULT 'a'",
        "ALTER TABLE t ALTER note SET DEFAULT 'b'",
        "ALTER TABLE t ALTER note DROP DEFAULT",
        "ALTER TABLE t ALTER id ADD GENERATED ALWAYS AS IDENTITY",
        "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED",
        "ALTER TABLE t ALTER twice DROP EXPRESSION",
        "COMMENT ON TABLE t IS 'one'",
        "COMMENT ON TABLE t IS 'two'",
        "COMMENT ON TABLE t IS NULL",
        "COMMENT ON COLUMN t.id IS 'one'",
        "ALTER TABLE t ADD PRIMARY KEY (id)",
        "CREATE INDEX CONCURRENTLY by_note ON t (note)",
        "ALTER INDEX by_note RENAME TO on_note",
        "ALTER INDEX on_note SET (fillfactor = 50)",
        "DROP INDEX on_note",
        "ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0) NOT VALID",
        "ALTER TABLE t VALIDATE CONSTRAINT positive",
        "ALTER TABLE t RENAME CONSTRAINT positive TO above_zero",
        "ALTER TABLE t DROP CONSTRAINT above_zero",
        "ALTER TABLE t ADD CONSTRAINT own FOREIGN KEY (twice) REFERENCES t",
        "ALTER TABLE t ALTER CONSTRAINT own DEFERRABLE",
        "ALTER TABLE t DROP CONSTRAINT own",
        "GRANT INSERT ON t TO PUBLIC",
        "REVOKE INSERT ON t FROM PUBLIC",
        "GRANT UPDATE (note) ON t TO reader",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "ALTER TABLE t OWNER TO reader",
        "REVOKE ALL ON t FROM reader",
    ] {
        watch.expect(sql, "~t");
    }
    watch.expect("SELECT", "");
}

#[test]
fn a_changed_query_or_parent_is_an_update() {
    let mut watch = AssetSyncs::after(
        "CREATE VIEW v AS SELECT 1 AS id; CREATE TABLE t (id int); CREATE TABLE base ();
         CREATE TABLE whole (id int) PARTITION BY LIST (id)",
    );
    watch.expect("CREATE OR REPLACE VIEW v AS SELECT 2 AS id", "~v");
    watch.expect("ALTER TABLE whole ATTACH PARTITION t FOR VALUES IN (1)", "~t");
    watch.expect("ALTER TABLE whole RENAME TO total", "+total -whole ~t");
    watch.expect("ALTER TABLE total DETACH PARTITION t", "~t");
    watch.expect("ALTER TABLE t INHERIT base", "~t");
    watch.expect("ALTER TABLE t NO INHERIT base", "~t");
}

#[test]
fn a_rename_updates_every_asset_that_shows_the_name() {
    let mut watch = AssetSyncs::after(&format!(
        "{SHOP} CREATE SCHEMA lib; CREATE FUNCTION lib.one() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
         CREATE COLLATION plain (locale = 'C'); CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
         CREATE TYPE pair AS (a int, b int);
         CREATE TABLE t (id int DEFAULT lib.one(), note text, two pair CHECK ((two).a > 0));
         CREATE INDEX ON t (note COLLATE plain); CREATE INDEX ON t USING gin (to_tsvector('words', note))"
    ));
    watch.expect(
        "ALTER TABLE customers RENAME id TO number",
        "~customers ~orders ~totals",
    );
    watch.expect(
        "ALTER TABLE customers RENAME TO clients",
        "+clients -customers ~orders ~totals",
    );
    watch.expect("ALTER TYPE mood RENAME TO temper", "~clients");
    watch.expect("ALTER TYPE temper RENAME VALUE 'calm' TO 'serene'", "~clients");
    watch.expect("ALTER SEQUENCE orders_id_seq RENAME TO counter", "~orders");
    for sql in [
        "ALTER FUNCTION lib.one RENAME TO first",
        "ALTER SCHEMA lib RENAME TO library",
        "ALTER COLLATION plain RENAME TO bytes",
        "ALTER TEXT SEARCH CONFIGURATION words RENAME TO terms",
        "ALTER TYPE pair RENAME TO couple",
        "ALTER TYPE couple RENAME ATTRIBUTE a TO c",
    ] {
        watch.expect(sql, "~t");
    }
    let (owner, grantee) = (watch.db.role(), watch.db.role());
    watch.expect(
        &format!("ALTER TABLE t OWNER TO {owner}; GRANT SELECT (id) ON orders TO {grantee}"),
        "~orders ~t",
    );
    watch.expect(
        &format!("ALTER ROLE {owner} RENAME TO {}", unique_name("role")),
        "~t",
    );
    watch.expect(
        &format!("ALTER ROLE {grantee} RENAME TO {}", unique_name("role")),
        "~orders",
    );
}

#[test]
fn a_failed_listing_or_description_deletes_nothing_and_keeps_the_state() {
    let mut watch = AssetSyncs::after("CREATE TABLE kept (); CREATE TABLE gone ()");
    watch.set("jdbc_url_params", "options=-c lock_timeout=200ms");
    watch.db.execute(&format!(
        "DROP TABLE gone; {} CREATE VIEW v AS TABLE kept",
        many_tables(600)
    ));
    let saved = watch.state.clone().unwrap();
    for locked in ["pg_description", "kept"] {
        let streams = [watch.connector.discover().by_own_cursor("_assets")];
        watch.db.execute(&format!("BEGIN; LOCK {locked}"));
        let failed = watch.connector.read(&streams, Some(&saved));
        watch.db.execute("ROLLBACK");
        failed.assert_error("transient_error", &["_assets"]);
        assert!(!changes(&failed).contains('-'), "{failed}");
        assert!(
            failed
                .payloads("state")
                .iter()
                .all(|state| state["stream"] == saved[0]["stream"]),
            "{failed}"
        );
    }
    let recovered = changes(&watch.sync());
    assert_eq!(
        (recovered.matches('+').count(), recovered.ends_with("+v -gone")),
        (601, true),
        "{recovered}"
    );
}

#[test]
fn a_narrower_filter_is_no_deletion_and_a_wider_one_catches_up() {
    for (key, narrow) in [
        ("include", "public.*"),
        ("exclude", "side.*"),
        ("schemas", "public"),
    ] {
        let mut watch = AssetSyncs::new(Database::new(
            "CREATE TABLE t (); CREATE SCHEMA side;
             CREATE TABLE side.same (); CREATE TABLE side.altered (); CREATE TABLE side.gone ()",
        ));
        watch.set("schemas", json!([]));
        watch.expect("SELECT", "+altered +gone +same +t");
        watch.set(key, json!([narrow]));
        watch.expect(
            "ALTER TABLE side.altered ADD id int; DROP TABLE side.gone; CREATE TABLE side.new ()",
            "",
        );
        watch.set(key, json!([]));
        watch.expect("SELECT", "+new -gone ~altered");
    }
}

#[test]
fn a_dropped_table_or_schema_is_deleted_once() {
    let mut watch = AssetSyncs::after(
        "CREATE TABLE t (); CREATE SCHEMA s; CREATE TABLE s.a (); CREATE VIEW s.b AS SELECT",
    );
    watch.set("schemas", json!(["public", "s"]));
    watch.expect("SELECT", "+a +b");
    watch.expect("DROP SCHEMA s CASCADE", "-a -b");
    watch.expect("DROP TABLE t; CREATE TABLE t ()", "");

    watch.db.execute("DROP TABLE t");
    let deleted = asset(&watch.sync(), "t");
    assert_eq!(deleted["urn"], watch.urn("public.t"));
    assert_eq!([&deleted["type"], &deleted["_change_type"]], ["table", "deleted"]);
    assert_eq!(deleted["_ab_cdc_deleted_at"], deleted["_detected_at"]);
    watch.expect("SELECT", "");
    watch.expect("CREATE TABLE t ()", "+t");
}

#[test]
fn a_lost_privilege_is_no_deletion() {
    let mut watch = AssetSyncs::after(SHOP);
    watch.expect("REVOKE ALL ON orders FROM reader", "~orders");
    watch.expect("REVOKE ALL ON SCHEMA public FROM PUBLIC, reader", "");
    watch.expect("ALTER TABLE customers RENAME name TO title", "~customers ~totals");
    assert!(watch.connector.discover().tables().is_empty());
}

#[test]
fn a_full_refresh_creates_everything_whatever_state_it_is_given() {
    let watch = AssetSyncs::after(SHOP);
    watch.db.execute("DROP VIEW totals");
    let streams = [watch.connector.discover().full_refresh("_assets")];
    let mut state = watch.state;
    for _ in 0..2 {
        let output = watch.connector.read(&streams, state.as_ref()).success();
        assert_eq!(changes(&output), "+customers +orders");
        state = Some(output.state());
    }
}

#[test]
fn a_changed_scope_moves_every_asset_and_a_new_host_name_moves_none() {
    let mut watch = AssetSyncs::after("CREATE TABLE t ()");
    let old = watch.urn("public.t");
    watch.set("host", "localhost");
    watch.db.execute("COMMENT ON TABLE t IS 'moved'");
    let renamed = watch.sync();
    assert_eq!(
        (changes(&renamed), urns(&renamed)),
        ("~t".to_owned(), vec![old.clone()])
    );

    watch.set("scope", "prod");
    let moved = watch.sync();
    moved.assert_warning(&["scope"]);
    let found = moved
        .records()
        .map(|record| json!([record.get("_change_type"), record.get("urn")]));
    assert_eq!(
        found.collect::<Value>(),
        json!([["created", old.replace("127.0.0.1", "prod")], ["deleted", old]])
    );
    watch.expect("SELECT", "");
}

#[test]
fn odd_names_are_kept_exactly_and_get_urns_of_their_own() {
    let mut watch = AssetSyncs::new(Database::new(
        r#"CREATE SCHEMA a; CREATE SCHEMA "a.b"; CREATE TABLE "a.b".c (id int PRIMARY KEY);
           CREATE TABLE a."b.c" ("it's ""é""\" int REFERENCES "a.b".c); CREATE TABLE a."Ünï 'x"" \" ();
           CREATE TABLE a.c (other text); CREATE TABLE _assets ()"#,
    ));
    watch.set("schemas", json!([]));
    let output = watch.sync();
    let paths = [
        r#""a.b".c"#,
        r#"a."b.c""#,
        r#"a."Ünï 'x"" \""#,
        "a.c",
        "public._assets",
    ];
    assert_eq!(urns(&output), paths.map(|path| watch.urn(path)));
    let dotted = asset(&output, "b.c");
    assert_eq!(dotted["properties"]["columns"][0]["name"], r#"it's "é"\"#);
    assert_eq!(dotted["edges"][0]["target_urn"], watch.urn(paths[0]));
    watch.expect("ALTER TABLE a.c ADD more int", "~c");
    watch.expect("DROP SCHEMA a CASCADE", r#"-b.c -c -Ünï 'x" \"#);
}

#[test]
fn only_changed_tables_are_described_and_checkpoints_are_rare() {
    let mut watch = AssetSyncs::new(
        Server::builder()
            .setting("log_statement", "all")
            .start()
            .database(),
    );
    watch.db.execute(&many_tables(1200));
    let started = Instant::now();
    let first = watch.attempt().success();
    assert_eq!(first.records().count(), 1200);
    // A slow run also saves a checkpoint every 10 seconds.
    let states = first.payloads("state").len() as u64;
    assert!(states <= 1 + started.elapsed().as_secs() / 10, "{states} states");
    watch.state = Some(first.state());

    let mut described_after = |sql, expected| {
        let seen = watch.db.server().log().len();
        watch.expect(sql, expected);
        let log = watch.db.server().log();
        let lists = log[seen..].split("c.oid = ANY ('{").skip(1);
        lists
            .map(|list| list.split_once('}').unwrap().0.split(',').count())
            .sum::<usize>()
    };
    assert_eq!(
        described_after("INSERT INTO t1 VALUES (1); ANALYZE; CREATE ROLE newcomer", ""),
        0
    );
    assert_eq!(
        described_after(
            "COMMENT ON TABLE t7 IS 'x'; CREATE TABLE new (); TRUNCATE t8",
            "+new ~t7"
        ),
        3
    );
    assert_eq!(described_after("SELECT", ""), 0);
}

#[test]
fn a_window_holds_back_no_table() {
    let mut watch = AssetSyncs::new(Database::new("CREATE TABLE a (); CREATE TABLE b ()"));
    watch.set("start_date", "2001-01-01");
    watch.set("end_date", "2002-01-01");
    watch.expect("SELECT", "+a +b");
    watch.expect("DROP TABLE a; ALTER TABLE b ADD id int", "-a ~b");
    assert_eq!(changes(&watch.connector.read_all("_assets")), "+b");
}

//! What the server is, beyond its version: PostgreSQL or a fork, and which extensions move its rows.

use tidemark_protocol::Result;

use crate::database::Database;

/// The extensions whose own schemas and views hold nothing of the user's.
const STORAGE_EXTENSIONS: &str = "('timescaledb', 'citus', 'citus_columnar')";

/// What decides where a table's rows can be.
#[derive(Default)]
pub(crate) struct Platform {
    /// The server's own name for itself, unless it is known to store tables as PostgreSQL does.
    pub(crate) fork: Option<String>,
    pub(crate) has_timescale: bool,
    pub(crate) has_citus: bool,
    /// The schemas that belong to those extensions.
    pub(crate) internal_schemas: Vec<String>,
}

impl Platform {
    pub(crate) async fn load(database: &Database) -> Result<Self> {
        let sql = format!(
            "SELECT version(), current_setting('server_version'),
                    EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb'),
                    to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL,
                    current_database() = 'postgres_limitless' AND to_regnamespace('rds_aurora') IS NOT NULL,
                    to_json(ARRAY(SELECT nspname FROM pg_namespace WHERE oid IN ({})))",
            extension_members("pg_namespace")
        );
        let row = database.query_one(&sql).await?;
        // Aurora's sharded edition has the banner of PostgreSQL.
        let fork = if row.flag(4) {
            Some("Aurora Limitless Database".to_owned())
        } else {
            fork_name(row.text(0), row.text(1))
        };
        Ok(Self {
            fork,
            has_timescale: row.flag(2),
            has_citus: row.flag(3),
            internal_schemas: serde_json::from_str(row.text(5)).map_err(tidemark_protocol::Error::system)?,
        })
    }

    /// The condition on `c`, a `pg_class`, that leaves out the views that Citus puts in the users' schemas.
    pub(crate) fn users_relations(&self) -> String {
        if self.has_citus {
            format!("c.oid NOT IN ({})", extension_members("pg_class"))
        } else {
            "true".to_owned()
        }
    }
}

/// A query for the ids of the objects in a catalog that belong to the storage extensions.
fn extension_members(catalog: &str) -> String {
    format!(
        "SELECT objid FROM pg_extension e JOIN pg_depend ON refclassid = 'pg_extension'::regclass AND refobjid = e.oid
         WHERE extname IN {STORAGE_EXTENSIONS} AND classid = '{catalog}'::regclass AND deptype = 'e'"
    )
}

/// The start of the banner, unless PostgreSQL's own build could have made it.
///
/// That build prints `server_version`, which is a number and then any note that the packager gave. A fork has
/// another name, another kind of number, or a note that it wrote into the banner alone.
fn fork_name(banner: &str, server_version: &str) -> Option<String> {
    let name = banner.split(" on ").next()?.split(", compiled by").next()?;
    let Some(version) = name.strip_prefix("PostgreSQL ") else {
        return Some(name.to_owned());
    };
    let (number, note) = version.split_once(' ').unwrap_or((version, ""));
    let is_release = number
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || character == '.');
    let is_packaged = server_version.contains(note) || note.starts_with("(EnterpriseDB ");
    if is_release && is_packaged {
        None
    } else {
        Some(name.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::fork_name;

    #[test]
    fn knows_postgresql_whoever_packaged_it() {
        for (banner, server_version) in [
            (
                "PostgreSQL 17.4 on aarch64-unknown-linux-gnu, compiled by gcc (GCC) 10.5.0, 64-bit",
                "17.4",
            ),
            (
                "PostgreSQL 15.2 (Debian 15.2-1.pgdg110+1) on x86_64-pc-linux-gnu",
                "15.2 (Debian 15.2-1.pgdg110+1)",
            ),
            (
                "PostgreSQL 17.5 (6bc9ef8) on aarch64-unknown-linux-gnu",
                "17.5 (6bc9ef8)",
            ),
            (
                "PostgreSQL 16.4 - Percona Distribution on x86_64-pc-linux-gnu",
                "16.4 - Percona Distribution",
            ),
            (
                "PostgreSQL 16.1, compiled by Visual C++ build 1937, 64-bit",
                "16.1",
            ),
            ("PostgreSQL 18beta1 on x86_64-pc-linux-gnu", "18beta1"),
            (
                "PostgreSQL 15.2 (EnterpriseDB Advanced Server 15.2.0) on x86_64-pc-linux-gnu",
                "15.2.0",
            ),
        ] {
            assert_eq!(fork_name(banner, server_version), None, "{banner}");
        }
    }

    #[test]
    fn names_anything_else() {
        for (name, rest, server_version) in [
            (
                "PostgreSQL 15.2-YB-2025.2.2.1-b0",
                " on aarch64-unknown-linux-gnu",
                "15.2-YB-2025.2.2.1-b0",
            ),
            (
                "PostgreSQL 14.4 (Apache Cloudberry 2.0.0 build 1)",
                " on x86_64-pc-linux-gnu",
                "14.4",
            ),
            ("CockroachDB CCL v24.1.0 (x86_64-pc-linux-gnu)", "", "13.0.0"),
            ("NewDB 1.0", "", "16.0"),
        ] {
            assert_eq!(
                fork_name(&format!("{name}{rest}"), server_version).as_deref(),
                Some(name)
            );
        }
    }
}

//! Detects whether the server is PostgreSQL or a fork, and which storage extensions it has.

use tidemark_protocol::Result;

use crate::database::Database;

/// Extensions whose own schemas and views hold no user data.
const STORAGE_EXTENSIONS: &str = "('timescaledb', 'citus', 'citus_columnar')";

/// The properties of the server that decide where a table's rows can be stored.
#[derive(Default)]
pub(crate) struct Platform {
    /// The name of the fork. `None` if the server is known to store tables as PostgreSQL does.
    pub(crate) fork: Option<String>,
    pub(crate) has_timescale: bool,
    pub(crate) has_citus: bool,
    /// The schemas that belong to [`STORAGE_EXTENSIONS`].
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
        // Aurora's sharded edition has the same `version()` as PostgreSQL.
        let fork = if row.flag(4) {
            Some("Aurora Limitless Database".to_owned())
        } else {
            fork_name(row.text(0), row.text(1))
        };
        Ok(Self {
            fork,
            has_timescale: row.flag(2),
            has_citus: row.flag(3),
            internal_schemas: row.json(5)?,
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

/// The product name in `banner`, the text of `version()`. `None` if the banner is PostgreSQL's own.
///
/// PostgreSQL's banner contains `server_version`: a number, then any note from the packager. A fork has
/// another name, another style of number, or a note that is only in the banner.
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
    fn postgresql_is_recognised_whoever_packaged_it() {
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
    fn any_other_banner_is_a_fork() {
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

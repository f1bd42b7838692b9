//! Recognises a managed service, and gives its own remedies where a self-hosted server would need SUPER or
//! its settings file.

use tidemark_sql::cdc::Provider;

/// Any user can read both variables.
pub(crate) fn detect(version: &str, basedir: &str) -> Provider {
    if basedir.contains("/rdsdbbin/") {
        if basedir.contains("aurora") || basedir.contains("/oscar") {
            Provider::Aurora
        } else {
            Provider::Rds
        }
    } else if version.contains("-google") {
        Provider::CloudSql
    } else if version.contains("-azure") {
        Provider::Azure
    } else {
        Provider::SelfHosted
    }
}

pub(super) fn enable_binlog(provider: Provider) -> &'static str {
    match provider {
        Provider::SelfHosted => "Add log_bin and a server_id to the server's settings, and restart it.",
        Provider::Rds => "On Amazon RDS, turn on automated backups, with a retention of at least one day.",
        Provider::Aurora => {
            "On Amazon Aurora, connect to the writer. Set `binlog_format` to ROW in the DB cluster \
             parameter group, and reboot the writer."
        }
        Provider::CloudSql => {
            "On Cloud SQL, turn on point-in-time recovery, or run: gcloud sql instances patch INSTANCE \
             --enable-bin-log"
        }
        Provider::Azure => "On Azure, connect to the primary of a flexible server.",
    }
}

pub(super) fn log_applied_changes(provider: Provider) -> &'static str {
    match provider {
        Provider::SelfHosted => {
            "Add log_slave_updates to its settings and restart it, or connect to its source."
        }
        _ => "Connect to its source.",
    }
}

pub(super) fn log_database(provider: Provider) -> String {
    match provider.set("binlog_ignore_db", "") {
        Some(remedy) => format!("{remedy}, do the same for `binlog_do_db`, and restart the server."),
        None => "Fix binlog_do_db and binlog_ignore_db in the server's settings, and restart it.".to_owned(),
    }
}

pub(crate) fn enable_gtids(provider: Provider) -> String {
    match provider.set("gtid_mode", "ON") {
        Some(remedy) => format!("{remedy}, after `enforce_gtid_consistency`."),
        None => "Turn on gtid_mode.".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_service_is_recognised_by_its_version_or_folder() {
        for (version, basedir, provider) in [
            ("8.4.3", "/rdsdbbin/mysql-8.4.3.R1/", Provider::Rds),
            (
                "10.11.9-MariaDB-log",
                "/rdsdbbin/mariadb-10.11.9.R1/",
                Provider::Rds,
            ),
            (
                "8.0.23",
                "/rdsdbbin/oscar-8.0.mysql_aurora.3.02.2.0.18301.0/",
                Provider::Aurora,
            ),
            ("8.0.45-google", "/usr/", Provider::CloudSql),
            ("8.0.40-azure", "/usr/", Provider::Azure),
            ("8.4.3", "/home/aurora/mysql/", Provider::SelfHosted),
        ] {
            assert_eq!(detect(version, basedir), provider, "{version} in {basedir}");
        }
    }
}

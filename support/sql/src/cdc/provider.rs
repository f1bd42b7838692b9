//! Who runs a server. A managed service has no superuser and no settings file, so its remedies are its own.

/// The service that runs a server, as far as a query can tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    /// The server's owner, or a service that is not recognised.
    SelfHosted,
    /// Amazon RDS.
    Rds,
    /// Amazon Aurora.
    Aurora,
    /// Google Cloud SQL.
    CloudSql,
    /// Azure Database.
    Azure,
}

impl Provider {
    /// Whether this is RDS or Aurora, which have the same roles and procedures.
    pub fn is_amazon(self) -> bool {
        matches!(self, Self::Rds | Self::Aurora)
    }

    /// How a managed service changes a setting, as a sentence without its full stop.
    pub fn set(self, name: &str, value: &str) -> Option<String> {
        let value = if value.is_empty() { "an empty value" } else { value };
        Some(match self {
            Self::SelfHosted => return None,
            Self::Rds => format!("On Amazon RDS, set `{name}` to {value} in the DB parameter group"),
            Self::Aurora => {
                format!("On Amazon Aurora, set `{name}` to {value} in the DB cluster parameter group")
            }
            Self::CloudSql => format!("On Cloud SQL, set the database flag `{name}` to {value}"),
            Self::Azure => format!("On Azure, set the server parameter `{name}` to {value}"),
        })
    }
}

//! Identifies the managed service that runs a server. Such a service has no superuser and no settings file,
//! so errors must suggest other remedies.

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

    /// Tells how to change a setting on this service, as a sentence without its full stop. `None` if
    /// self-hosted.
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

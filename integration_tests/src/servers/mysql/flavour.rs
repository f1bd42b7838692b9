use std::sync::LazyLock;

use crate::ServerImage;
use crate::harness::server_image::{conda_server_available, has_micromamba};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    MySql,
    MariaDb,
}

impl Flavour {
    /// MySQL where it can be installed, or else MariaDB.
    pub fn preferred() -> Self {
        if has_micromamba() {
            Self::MySql
        } else {
            Self::MariaDb
        }
    }

    /// Whether this server can be installed. If not, reports the test as not run, or fails it under CI.
    pub fn is_available(self) -> bool {
        self == Self::MariaDb || conda_server_available("MySQL")
    }

    /// The image, which has the programs `mysqld` and `mysql`, and a data directory to copy.
    pub fn image(self) -> &'static ServerImage {
        static MYSQL: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("mysql"));
        static MARIADB: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("mariadb"));
        match self {
            Self::MySql => &MYSQL,
            Self::MariaDb => &MARIADB,
        }
    }
}

/// Makes the tests `NAME::mysql` and `NAME::mariadb` of each `fn NAME(flavour: Flavour)`.
#[macro_export]
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use $crate::servers::mysql::Flavour;

            #[test]
            fn mysql() {
                if Flavour::MySql.is_available() {
                    super::$test(Flavour::MySql);
                }
            }

            #[test]
            fn mariadb() {
                super::$test(Flavour::MariaDb);
            }
        })+
    };
}

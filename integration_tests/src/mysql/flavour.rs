use std::io::{Write, stderr};
use std::process::Command;
use std::sync::LazyLock;

use crate::ServerImage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    MySql,
    MariaDb,
}

impl Flavour {
    /// MySQL where it can be installed, or else MariaDB.
    pub fn preferred() -> Self {
        if has_micromamba() { Self::MySql } else { Self::MariaDb }
    }

    /// Whether this server can be installed. If not, which CI does not allow, it says that the
    /// calling test did not run.
    pub fn is_available(self) -> bool {
        let is_available = self == Self::MariaDb || has_micromamba();
        if !is_available {
            let thread = std::thread::current();
            let test = thread.name().unwrap_or_default();
            // Unlike `eprintln!`, this is not hidden when the test passes.
            let _ =
                writeln!(stderr(), "NOT RUN, for lack of MySQL (put micromamba on PATH to get it): {test}");
        }
        is_available
    }

    /// The programs `mysqld` and `mysql`, and a data directory to copy.
    pub fn image(self) -> &'static ServerImage {
        static MYSQL: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("mysql"));
        static MARIADB: LazyLock<ServerImage> = LazyLock::new(|| ServerImage::build("mariadb"));
        match self {
            Self::MySql => &MYSQL,
            Self::MariaDb => &MARIADB,
        }
    }
}

fn has_micromamba() -> bool {
    static FOUND: LazyLock<bool> =
        LazyLock::new(|| Command::new("micromamba").arg("--version").output().is_ok());
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(*FOUND || !in_ci, "CI=true, but micromamba, which installs MySQL, is not on PATH");
    *FOUND
}

/// Makes the tests `NAME::mysql` and `NAME::mariadb` of each `fn NAME(flavour: Flavour)`.
#[macro_export]
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use $crate::mysql::Flavour;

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

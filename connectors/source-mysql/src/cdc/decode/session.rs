//! The settings that the server logs with a statement.

use tidemark_protocol::{ByteReader, Malformed};

/// Stands in for the number of schemas when there were too many to list.
const TOO_MANY_SCHEMAS: u8 = 254;
/// MariaDB's flags for the start and the rollback of an `ALTER TABLE` that is logged in two phases.
const UNFINISHED_ALTER: u8 = 2 | 8;

#[derive(Default)]
pub(crate) struct Session<'a> {
    pub(crate) sql_mode: u64,
    /// A collation of the character set that the statement's text is in.
    pub(crate) client_collation: Option<u64>,
    /// Every schema whose tables the statement used, also through triggers, views and functions. Only MySQL
    /// lists them.
    pub(crate) schemas: Option<Vec<&'a [u8]>>,
    /// Whether the statement has not taken effect yet. If it takes effect later, it is logged again.
    pub(crate) is_unfinished: bool,
}

impl<'a> Session<'a> {
    /// A setting has a code but no length, so parsing stops at the first unknown code. The server writes the
    /// settings that are needed here before any such code.
    pub(super) fn parse(settings: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = ByteReader(settings);
        let mut session = Self::default();
        while let Ok(code) = input.byte() {
            let skipped = match code {
                1 => {
                    session.sql_mode = input.little_endian(8)?;
                    0
                }
                4 => {
                    session.client_collation = Some(input.little_endian(2)?);
                    4
                }
                12 => {
                    let count = input.byte()?;
                    if count != TOO_MANY_SCHEMAS {
                        session.schemas =
                            Some((0..count).map(|_| input.until_nul()).collect::<Result<_, _>>()?);
                    }
                    0
                }
                130 => {
                    session.is_unfinished = input.byte()? & UNFINISHED_ALTER != 0;
                    break;
                }
                // The invoker's user and host.
                11 => {
                    let user = input.byte()?;
                    input.take(user.into())?;
                    input.byte()?
                }
                5 | 6 => input.byte()?,
                7 | 8 => 2,
                13 | 128 => 3,
                0 | 3 | 10 => 4,
                9 | 129 => 8,
                _ => break,
            };
            input.take(skipped.into())?;
        }
        Ok(session)
    }
}

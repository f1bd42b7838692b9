//! The settings that the server logs with a statement.

use tidemark_protocol::{ByteReader, Malformed};

/// The count of schemas when there were too many to list.
const TOO_MANY_SCHEMAS: u8 = 254;
/// MariaDB's flags for the start and the rollback of an `ALTER TABLE` that is logged in two phases.
const UNFINISHED_ALTER: u8 = 2 | 8;

#[derive(Default)]
pub(crate) struct Session<'a> {
    pub(crate) sql_mode: u64,
    /// A collation of the character set that the statement's text is in.
    pub(crate) client_collation: Option<u64>,
    /// Every schema with a table that it used, also through triggers, views and functions. Only MySQL lists them.
    pub(crate) schemas: Option<Vec<&'a [u8]>>,
    /// Whether the statement has not taken effect. If it does, it is logged again.
    pub(crate) is_unfinished: bool,
}

impl<'a> Session<'a> {
    /// Settings have no lengths, so the first unknown one ends the list. Those that are needed come before it.
    pub(super) fn parse(settings: &'a [u8]) -> Result<Self, Malformed> {
        let (mut input, mut session) = (ByteReader(settings), Self::default());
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

//! Asks the server about its character sets, each when it is first needed.

use std::collections::HashMap;

use tidemark_protocol::{Error, Result};

use super::decode::charset::Charset;
use crate::database::Database;
use crate::quote;

/// This character set has over a million characters, too many to fetch as a table.
pub(super) const UNSUPPORTED: &str = "gb18030";

#[derive(Default)]
pub(super) struct Charsets {
    by_collation: HashMap<u64, String>,
    loaded: HashMap<String, Charset>,
}

impl Charsets {
    pub(super) async fn of_collation(&mut self, database: &Database, id: u64) -> Result<String> {
        // MariaDB 10.10 lists the ids of its newer collations only in the second view.
        for view in ["COLLATIONS", "COLLATION_CHARACTER_SET_APPLICABILITY"] {
            if !self.by_collation.contains_key(&id) {
                let rows = database
                    .query(&format!(
                        "SELECT ID, CHARACTER_SET_NAME FROM information_schema.{view}"
                    ))
                    .await?;
                self.by_collation.extend(
                    rows.iter()
                        .filter_map(|row| Some((row.number(0)?, row.get(1)?.into_owned()))),
                );
            }
        }
        self.by_collation
            .get(&id)
            .cloned()
            .ok_or_else(|| Error::system(format!("The server has no collation {id}")))
    }

    /// Turns a statement from its client's character set into UTF-8.
    pub(super) async fn statement(
        &mut self,
        database: &Database,
        collation: u64,
        text: &[u8],
    ) -> Result<Vec<u8>> {
        let name = self.of_collation(database, collation).await?;
        // The server generates some statements itself, in UTF-8, and still logs the client's character set.
        let is_generated = (text.starts_with(b"DROP TABLE ") || text.starts_with(b"CREATE "))
            && str::from_utf8(text).is_ok();
        if is_generated || name == "binary" {
            return Ok(text.to_vec());
        }
        Ok(self.load(database, &name).await?.statement(text))
    }

    /// For a set other than Unicode, has the server convert every valid byte sequence, and keeps the table.
    pub(super) async fn load(&mut self, database: &Database, name: &str) -> Result<Charset> {
        if let Some(charset) = Charset::unicode(name).or_else(|| self.loaded.get(name).cloned()) {
            return Ok(charset);
        }
        let digits: Vec<_> = (0..16).map(|digit| format!("SELECT {digit} n")).collect();
        let longest = format!(
            "(SELECT MAXLEN FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME = {})",
            quote::text(name)
        );
        let text = format!("CONVERT(bytes USING {})", quote::name(name));
        let sql = format!(
            "WITH digit AS ({}), byte AS (SELECT high.n * 16 + low.n n FROM digit high, digit low),
             candidate AS (
               SELECT CHAR(n) bytes FROM byte
               UNION ALL SELECT CHAR(a.n, b.n) FROM byte a, byte b WHERE {longest} > 1 AND a.n > 127
               UNION ALL SELECT CHAR(143, a.n, b.n) FROM byte a, byte b WHERE {longest} > 2 AND a.n > 160 \
                 AND b.n > 160)
             SELECT bytes, CONVERT({text} USING utf8mb4) FROM candidate WHERE HEX({text}) = HEX(bytes) \
               AND CHAR_LENGTH({text}) = 1",
            digits.join(" UNION ALL ")
        );
        let rows = database.query(&sql).await?;
        let characters = rows
            .iter()
            .filter_map(|row| Some((row.bytes(0)?.to_vec(), row.get(1)?.into_owned())));
        let charset = Charset::mapped(characters.collect());
        self.loaded.insert(name.to_owned(), charset.clone());
        Ok(charset)
    }
}

//! Converts the log's text from the database's encoding to UTF-8.
//!
//! If the server did the conversion, one bad byte in any published table would stop this run and every later
//! one. Here a bad value is only marked as unreadable. If its column is selected, the value is fetched from
//! the table like any other missing value, so the stream fails only while the table holds the bad byte.
//!
//! The server converts each distinct character once, so the result is the text that a query would return.

use std::collections::HashMap;

use tidemark_protocol::{Malformed, Result, json};

use super::pgoutput::{Relation, Row};
use crate::database::Database;
use crate::failure;

pub(super) struct Encoding<'a> {
    database: &'a Database,
    name: String,
    /// A cache of the non-ASCII characters seen so far. `None` marks one with no UTF-8 equivalent.
    characters: HashMap<Vec<u8>, Option<String>>,
}

impl<'a> Encoding<'a> {
    pub(super) fn new(database: &'a Database, name: &str) -> Self {
        Self {
            database,
            name: name.to_owned(),
            characters: HashMap::new(),
        }
    }

    #[inline]
    pub(super) fn is_utf8(&self) -> bool {
        self.name == "UTF8"
    }

    /// Converts a replication command to the database's encoding.
    pub(super) async fn encode(&self, command: &str) -> Result<Vec<u8>> {
        if command.is_ascii() || self.is_unconverted() {
            return Ok(command.into());
        }
        let sql = format!(
            "SELECT get_byte(bytes, ordinal) FROM convert({}, 'UTF8', getdatabaseencoding()) bytes,
             generate_series(0, length(bytes) - 1) ordinal ORDER BY ordinal",
            bytea(command.as_bytes())
        );
        self.database
            .query(&sql)
            .await?
            .iter()
            .map(|row| row.parse(0))
            .collect()
    }

    /// Converts each text value of a row. An unreadable value is `None`.
    pub(super) async fn decode_cells(&mut self, row: &Row<'_>) -> Result<Vec<Option<String>>> {
        self.decode_all(row.texts().collect()).await
    }

    /// Converts a table's names. An unreadable name becomes empty, and so matches no selected name.
    pub(super) async fn decode_names(&mut self, relation: &Relation<'_, [u8]>) -> Result<Vec<String>> {
        let names = self.decode_all(relation.names().collect()).await?;
        Ok(names.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// Whether text needs no conversion. Under SQL_ASCII the server passes on any bytes that are valid UTF-8.
    fn is_unconverted(&self) -> bool {
        self.is_utf8() || self.name == "SQL_ASCII"
    }

    async fn decode_all(&mut self, texts: Vec<&[u8]>) -> Result<Vec<Option<String>>> {
        if !self.is_unconverted() {
            for text in texts.iter().filter(|text| !text.is_ascii()) {
                for character in split(&self.name, text) {
                    if !character.is_ascii() && !self.characters.contains_key(character) {
                        let converted = self.ask_server(character).await?;
                        self.characters.insert(character.to_vec(), converted);
                    }
                }
            }
        }
        Ok(texts.into_iter().map(|text| self.decode(text)).collect())
    }

    fn decode(&self, text: &[u8]) -> Option<String> {
        if text.is_ascii() || self.is_unconverted() {
            return String::from_utf8(text.to_vec()).ok();
        }
        let mut decoded = String::with_capacity(text.len() * 2);
        for character in split(&self.name, text) {
            match character {
                [byte] if byte.is_ascii() => decoded.push(char::from(*byte)),
                _ => decoded.push_str(self.characters.get(character)?.as_ref()?),
            }
        }
        Some(decoded)
    }

    async fn ask_server(&self, character: &[u8]) -> Result<Option<String>> {
        let sql = format!("SELECT convert_from({}, getdatabaseencoding())", bytea(character));
        match self.database.query(&sql).await {
            Ok(rows) => Ok(Some(rows.first().ok_or(Malformed)?.text(0).to_owned())),
            Err(error) if failure::is_bad_character(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Splits text into characters. The only multi-byte database encodings are UTF-8 and the EUC family.
fn split<'t>(encoding: &str, mut text: &'t [u8]) -> impl Iterator<Item = &'t [u8]> + use<'t> {
    let is_euc = encoding.starts_with("EUC_");
    let is_taiwanese = encoding == "EUC_TW";
    std::iter::from_fn(move || {
        let length = match *text.first()? {
            0x8e if is_taiwanese => 4,
            0x8f if is_euc => 3,
            0x80.. if is_euc => 2,
            _ => 1,
        };
        text.split_off(..length.min(text.len()))
    })
}

/// A SQL expression for these bytes.
fn bytea(bytes: &[u8]) -> String {
    let mut digits = Vec::new();
    json::hex(&mut digits, bytes);
    format!("decode('{}', 'hex')", String::from_utf8_lossy(&digits))
}

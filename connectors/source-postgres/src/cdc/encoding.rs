//! Converts the log's text from the database's encoding to UTF-8.
//!
//! The server would stop at the first bad byte in any published table, in every later run too. Here such a value is
//! only marked as unreadable. If its column is selected it is then taken from the table, like any value that the log
//! lacks, so the stream fails only for as long as the table holds it.
//!
//! The server is asked once for each character, so the log's text is what a query would give.

use std::collections::{BTreeSet, HashMap};

use tidemark_protocol::{Malformed, Result, json};

use super::pgoutput::{Relation, Row};
use crate::database::Database;
use crate::failure;

pub(super) struct Encoding<'a> {
    database: &'a Database,
    name: String,
    /// The characters beyond ASCII that have been seen, with their UTF-8 if they have one.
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

    /// A command in the database's encoding.
    pub(super) async fn encode(&self, command: &str) -> Result<Vec<u8>> {
        if command.is_ascii() || self.is_unconverted() {
            return Ok(command.into());
        }
        let sql = format!(
            "SELECT get_byte(bytes, place) FROM convert({}, 'UTF8', getdatabaseencoding()) bytes,
             generate_series(0, length(bytes) - 1) place ORDER BY place",
            bytea(command.as_bytes())
        );
        self.database
            .query(&sql)
            .await?
            .iter()
            .map(|row| row.parse(0))
            .collect()
    }

    /// The text of each of a row's values, unless it is unreadable.
    pub(super) async fn decode_cells(&mut self, row: &Row<'_>) -> Result<Vec<Option<String>>> {
        self.decode_all(row.texts().collect()).await
    }

    /// The text of each of a table's names. An unreadable one is empty, and so matches no selected name.
    pub(super) async fn decode_names(&mut self, relation: &Relation<'_, [u8]>) -> Result<Vec<String>> {
        let names = self.decode_all(relation.names().collect()).await?;
        Ok(names.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// A SQL_ASCII database holds any bytes, which the server passes on if they are UTF-8.
    fn is_unconverted(&self) -> bool {
        self.is_utf8() || self.name == "SQL_ASCII"
    }

    async fn decode_all(&mut self, texts: Vec<&[u8]>) -> Result<Vec<Option<String>>> {
        if !self.is_unconverted() {
            let characters = texts
                .iter()
                .filter(|text| !text.is_ascii())
                .flat_map(|text| split(&self.name, text));
            let is_new =
                |character: &&[u8]| !character.is_ascii() && !self.characters.contains_key(*character);
            let new: BTreeSet<_> = characters.filter(is_new).collect();
            for character in new {
                self.characters
                    .insert(character.to_vec(), self.ask_server(character).await?);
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
        match self.database.try_query(&sql).await? {
            Ok(rows) => Ok(Some(rows.first().ok_or(Malformed)?.text(0).to_owned())),
            Err(error) if failure::is_bad_character(&error) => Ok(None),
            Err(error) => Err(failure::classify(error)),
        }
    }
}

/// Splits text into characters. Of the encodings that a database can have, only UTF-8 and the EUC ones use several bytes.
fn split<'t>(encoding: &str, mut text: &'t [u8]) -> impl Iterator<Item = &'t [u8]> {
    let (is_euc, is_taiwanese) = (encoding.starts_with("EUC_"), encoding == "EUC_TW");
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

fn bytea(bytes: &[u8]) -> String {
    let mut digits = Vec::new();
    json::hex(&mut digits, bytes);
    format!("decode('{}', 'hex')", String::from_utf8_lossy(&digits))
}

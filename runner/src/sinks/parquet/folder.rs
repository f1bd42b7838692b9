//! One stream's folder. It holds `part-00000.parquet` and so on, and the label. An overwrite's files are hidden
//! there until it is complete.

use serde::{Deserialize, Serialize};
use tidemark_files::Folder;
use tidemark_protocol::{Error, Result, StreamId};

use super::footer::Footer;
use super::parts::PartFiles;
use super::read::damaged;
use crate::common::{files, runtime};
use crate::sinks::tables::Label;

/// Readers of a whole folder skip names that start with `_` or `.`.
const LABEL: &str = "_tidemark.json";
const STAGED: &str = ".staged-";

/// Enough for the metadata of a hundred columns or so.
const FOOTER_BYTES: usize = 32 << 10;

/// The label's file. It is stored, so the names of its fields must stay.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FolderLabel {
    #[serde(flatten)]
    pub(super) label: Label,
    /// The table has at least this many files.
    pub(super) files: usize,
}

/// What a folder holds.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) label: Option<FolderLabel>,
    /// The numbers of the table's files, in order.
    pub(super) parts: Vec<usize>,
    /// Parquet files with other names, which a query of the folder would also read.
    pub(super) foreign: Vec<String>,
    pub(super) staged: Vec<String>,
}

#[derive(Clone)]
pub(super) struct StreamFolder {
    root: Folder,
    name: String,
    /// Whether a file's number means one of an overwrite.
    is_staged: bool,
}

impl StreamFolder {
    pub(super) fn new(root: &Folder, stream: &StreamId) -> Self {
        Self {
            root: root.clone(),
            name: files::stream_folder_name(stream),
            is_staged: false,
        }
    }

    /// The same folder, for the files of an overwrite.
    pub(super) fn staged(&self) -> Self {
        Self {
            is_staged: true,
            ..self.clone()
        }
    }

    /// What messages call the folder.
    pub(super) fn describe(&self) -> String {
        format!("{}/{}", self.root.label().trim_end_matches('/'), self.name)
    }

    fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.name)
    }

    fn part_path(&self, number: usize) -> String {
        if self.is_staged {
            self.path(&format!("{STAGED}{number}"))
        } else {
            self.path(&part_name(number))
        }
    }

    pub(super) fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for name in runtime::wait(self.root.list(&self.name))? {
            let number = name
                .strip_prefix("part-")
                .and_then(|rest| rest.strip_suffix(".parquet")?.parse().ok());
            if let Some(number) = number.filter(|number| part_name(*number) == name) {
                listing.parts.push(number);
            } else if name == LABEL {
                let bytes = runtime::wait(self.root.read(&self.path(LABEL)))?;
                listing.label = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            } else if name.starts_with(STAGED) {
                listing.staged.push(name);
            } else if name.ends_with(".parquet") {
                listing.foreign.push(name);
            }
        }
        listing.parts.sort_unstable();
        Ok(listing)
    }

    pub(super) fn footer(&self, number: usize) -> Result<Footer> {
        let path = self.part_path(number);
        let mut end = runtime::wait(self.root.read_end(&path, FOOTER_BYTES as u64))?;
        if Footer::length(&end) > FOOTER_BYTES {
            end = runtime::wait(self.root.read_end(&path, Footer::length(&end) as u64))?;
        }
        Footer::parse(&end).ok_or_else(|| damaged(format!("{path} lacks Tidemark's footer")))
    }

    pub(super) fn write_label(&self, label: &FolderLabel) -> Result<()> {
        let json = serde_json::to_vec_pretty(label).map_err(Error::unexpected)?;
        runtime::wait(self.root.write(&self.path(LABEL), json))
    }

    /// Puts a file of an overwrite in the place of the table's file with that number.
    pub(super) fn publish(&self, number: usize) -> Result<()> {
        runtime::wait(
            self.root
                .rename(&self.staged().part_path(number), &self.part_path(number)),
        )
    }

    pub(super) fn remove(&self, names: &[String]) -> Result<()> {
        names
            .iter()
            .try_for_each(|name| runtime::wait(self.root.remove(&self.path(name))))
    }

    pub(super) fn read_named(&self, name: &str) -> Result<Vec<u8>> {
        self.read_path(&self.path(name))
    }

    fn read_path(&self, path: &str) -> Result<Vec<u8>> {
        runtime::wait(self.root.read(path))?.ok_or_else(|| damaged(format!("{path} is gone")))
    }
}

impl PartFiles for StreamFolder {
    fn read(&self, number: usize) -> Result<Vec<u8>> {
        self.read_path(&self.part_path(number))
    }

    fn write(&mut self, number: usize, bytes: Vec<u8>) -> Result<()> {
        runtime::wait(self.root.write(&self.part_path(number), bytes))
    }
}

fn part_name(number: usize) -> String {
    format!("part-{number:05}.parquet")
}

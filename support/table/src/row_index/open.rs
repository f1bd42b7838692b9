//! Opens a row index from a state, and removes the files that no state can need any more.
//!
//! A state names a manifest file, and the manifest names the blocks. Every file has a number that is higher
//! than those before it. So a note with a higher number than the state's manifest comes from a run whose
//! state was never saved, and its keys are in doubt.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tidemark_files::Folder;
use tidemark_protocol::{Error, Result, StreamId};
use xxhash_rust::xxh3::xxh3_64;

use super::file_name::{FileName, Kind};
use super::saved::SavedPlace;
use super::store::{Files, Place, RESTORE_OR_RESET};
use super::{
    BadFile, Contents, KeyColumns, RowHash, RowIndex, SavedIndex, SharedRoom, Store, Stored, UnwrittenFiles,
};

const CONCURRENT_REMOVALS: usize = 8;

/// Where a run keeps its indexes, if not in the state.
#[derive(Clone)]
pub struct IndexFiles {
    /// `row_index_url`.
    pub root: Folder,
    /// `row_index_name`: set if the config serves only one destination.
    pub name: Option<String>,
    /// The source's identity.
    pub source: String,
    /// Whether the run's records go nowhere, so that a later run must not take its keys as in doubt.
    pub is_dry_run: bool,
}

impl IndexFiles {
    /// The folder that holds a stream's indexes, and the subfolder for a new one. Several connections may
    /// share a config, so without a name each new index gets a subfolder of its own.
    fn new_folder(&self, stream: &StreamId, key: &KeyColumns, filter: Option<&str>) -> (String, String) {
        let (mut subject, own) = match &self.name {
            Some(name) => (serde_json::json!([stream, key.names(), name]), plain_name(name)),
            None => (
                serde_json::json!([stream, key.names(), self.source, filter]),
                format!("{:016x}", fastrand::u64(..)),
            ),
        };
        if !key.hashing.is_empty() {
            subject = serde_json::json!([subject, key.hashing]);
        }
        let hash = xxh3_64(subject.to_string().as_bytes());
        (format!("{}-{hash:016x}", plain_name(&stream.to_string())), own)
    }
}

/// A hint at some text, which is safe as part of a path.
fn plain_name(text: &str) -> String {
    let plain = |(index, character): (usize, char)| match character {
        '.' if index > 0 => character,
        _ if character.is_ascii_alphanumeric() => character,
        _ => '_',
    };
    text.chars().enumerate().map(plain).take(80).collect()
}

/// Which index to open.
pub struct Opening<'a> {
    /// The stream.
    pub stream: &'a StreamId,
    /// The stream's key.
    pub key: KeyColumns,
    /// The stream's filter.
    pub filter: Option<&'a str>,
    /// `None` starts a new index.
    pub saved: Option<SavedIndex>,
    /// Whether `saved` came from the platform, and not from a checkpoint of this run. Only then is it certain
    /// that older states will not come back.
    pub is_handed_back: bool,
}

impl RowIndex {
    /// Opens a saved index, or starts an empty one.
    ///
    /// A stream with no state may still have rows in the destination. So a new index in files starts with
    /// all that the stream's earlier indexes hold, in doubt.
    pub async fn open(opening: Opening<'_>, files: Option<&IndexFiles>, room: &SharedRoom) -> Result<Self> {
        let Opening {
            stream,
            key,
            filter,
            saved,
            is_handed_back,
        } = opening;
        let mut index = Self {
            contents: Contents::default(),
            stream: stream.clone(),
            key,
            store: Store::in_state(),
            room: room.clone(),
            open_notes: Vec::new(),
            unwritten: UnwrittenFiles::default(),
            is_dry_run: files.is_some_and(|files| files.is_dry_run),
            has_unsaved_read: false,
            manifest: None,
            previous_manifest: None,
        };
        match (saved.map(|saved| saved.place), files) {
            (None, None) => {}
            (Some(SavedPlace::State(contents)), None) => {
                index.contents = contents;
                index.choose_group();
            }
            (None, Some(files)) => index.start_in_files(files, filter).await?,
            (Some(SavedPlace::State(contents)), Some(files)) => {
                index.start_in_files(files, filter).await?;
                index.move_to_files(contents).await?;
            }
            (Some(SavedPlace::Files { .. }), None) => {
                return Err(Error::config(format!(
                    "its row index is in files, and the config has no `row_index_url`. {RESTORE_OR_RESET}"
                )));
            }
            (
                Some(SavedPlace::Files {
                    folder,
                    manifest,
                    previous,
                }),
                Some(files),
            ) => {
                index.previous_manifest = if is_handed_back { Some(manifest) } else { previous };
                let oldest = previous.filter(|_| is_handed_back);
                index.open_files(files, folder, manifest, oldest).await?;
            }
        }
        Ok(index)
    }

    async fn start_in_files(&mut self, files: &IndexFiles, filter: Option<&str>) -> Result<()> {
        let (parent, own) = files.new_folder(&self.stream, &self.key, filter);
        let mut highest_number = 0;
        for path in files.root.list(&parent).await? {
            let Some((subfolder, name)) = path.split_once('/') else {
                continue;
            };
            if subfolder == own {
                highest_number = highest_number.max(FileName::number_in(name).unwrap_or(0));
            }
            if let Ok(name) = name.parse::<FileName>()
                && name.kind != Kind::Manifest
            {
                let place = Place::OtherFolder(Arc::from(format!("{parent}/{subfolder}")), name);
                self.contents.doubts.push(Stored { keys: 0, place });
            }
        }
        self.store = Store::in_files(files.root.clone(), format!("{parent}/{own}"), highest_number);
        if !self.contents.doubts.is_empty() {
            // The other folders are not this index's to keep, so their keys are copied at once.
            let merged = self.merged_keys(RowHash::MAYBE).await?;
            self.contents.doubts = merged;
        }
        Ok(())
    }

    async fn move_to_files(&mut self, mut contents: Contents) -> Result<()> {
        for block in contents.blocks_mut() {
            self.store.move_to_file(block).await?;
        }
        contents.doubts.append(&mut self.contents.doubts);
        self.contents = contents;
        Ok(())
    }

    /// `oldest` is the oldest manifest that can still come back, if that is known.
    async fn open_files(
        &mut self,
        files: &IndexFiles,
        folder: String,
        manifest: FileName,
        oldest: Option<FileName>,
    ) -> Result<()> {
        let names = files.root.list(&folder).await?;
        let highest_number = names.iter().filter_map(|name| FileName::number_in(name)).max();
        self.store = Store::in_files(files.root.clone(), folder, highest_number.unwrap_or(0));
        let Some(files) = self.store.files() else {
            return Ok(());
        };
        let present: HashSet<FileName> = names.iter().filter_map(|name| name.parse().ok()).collect();
        let is_later = |name: &FileName| name.kind == Kind::Manifest && name.number > manifest.number;
        if !present.contains(&manifest) && present.iter().any(is_later) {
            let error = files.bad_file(
                manifest,
                "missing, most likely because this state is not the latest",
            );
            return Err(error.with_cause(BadFile { is_superseded: true }));
        }
        self.contents = read_manifest(files, manifest).await?;
        if let Some(missing) = named_files(&self.contents).find(|name| !present.contains(name)) {
            return Err(files.bad_file(missing, "missing"));
        }
        match oldest {
            Some(oldest) if oldest == manifest => {
                remove_unused(files, &names, oldest, &self.contents).await?
            }
            Some(oldest) if present.contains(&oldest) => match read_manifest(files, oldest).await {
                Ok(contents) => remove_unused(files, &names, oldest, &contents).await?,
                // This state does not need that manifest, and a later run removes it.
                Err(error) if error.find_cause::<BadFile>().is_some() => {}
                Err(error) => return Err(error),
            },
            _ => {}
        }
        self.manifest = Some(manifest);
        let mut later_notes: Vec<_> = present
            .into_iter()
            .filter(|name| matches!(name.kind, Kind::Note | Kind::LogNote) && name.number > manifest.number)
            .collect();
        later_notes.sort();
        for name in later_notes {
            self.manifest = None;
            self.has_unsaved_read |= name.kind == Kind::Note;
            self.contents.doubts.push(Stored {
                keys: 0,
                place: Place::File(name),
            });
        }
        Ok(())
    }

    /// Picks the finest sums that the room allows. The margin keeps a run from undoing what the last one did.
    fn choose_group(&self) {
        let groups = self.contents.blocks().filter_map(|(block, _)| block.packed());
        let coarsest = groups.map(|packed| packed.group()).max().unwrap_or(1);
        let size = self.contents.size();
        let allowed = self.room.allowance(&self.stream).total;
        let for_hashes = (allowed - allowed / 4).saturating_sub(size.keys).max(1);
        let group = (size.wanted - size.keys).div_ceil(for_hashes).next_power_of_two();
        self.store.set_group(group.min(coarsest));
    }
}

async fn read_manifest(files: &Files, name: FileName) -> Result<Contents> {
    let bytes = files.read(&files.folder, name).await?;
    serde_json::from_slice(&bytes).map_err(|_| files.bad_file(name, "in a format that a newer version wrote"))
}

fn named_files(contents: &Contents) -> impl Iterator<Item = FileName> {
    contents.blocks().filter_map(|(block, _)| block.file())
}

/// Removes the files from before `oldest` that it does not name. Every manifest that can still come back was
/// made from that one, and so names only its files and later ones.
async fn remove_unused(files: &Files, names: &[String], oldest: FileName, contents: &Contents) -> Result<()> {
    let used: HashSet<_> = named_files(contents).map(|name| name.to_string()).collect();
    let mut unused = Vec::new();
    for name in names {
        if FileName::number_in(name).is_some_and(|number| number < oldest.number) && !used.contains(name) {
            unused.push(format!("{}/{name}", files.folder));
        }
    }
    stream::iter(unused)
        .map(|path| async move { files.root.remove(&path).await })
        .buffer_unordered(CONCURRENT_REMOVALS)
        .try_collect()
        .await
}

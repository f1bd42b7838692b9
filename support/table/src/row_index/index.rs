//! Opens and saves one stream's row index.
//!
//! A state names a manifest file, and the manifest names the blocks. Every file has a number that is higher
//! than those before it. So a note with a higher number than the state's manifest comes from a run whose
//! state was never saved, and its keys are in doubt.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tidemark_files::Folder;
use tidemark_protocol::{Error, Result, StreamId};
use xxhash_rust::xxh3::xxh3_64;

use super::file_name::{FileName, Kind};
use super::store::{Files, Place, RESTORE_OR_RESET};
use super::{
    BadFile, Block, Contents, Entry, KeyColumns, Merge, Overlay, RowHash, SharedRoom, Size, Store, Stored,
    TooManyKeys,
};

/// The most keys in a block of merged notes.
const BLOCK_KEYS: usize = 50_000;

/// Notes are merged once there are this many, not counting one for each `LARGE_NOTE_KEYS` keys in them.
const MAX_NOTES: usize = 32;
const LARGE_NOTE_KEYS: usize = 10_000;

/// No block has this many rows, so with this group every block has one sum.
const MAX_GROUP: usize = 1 << 26;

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
}

impl IndexFiles {
    /// The folder that holds a stream's indexes, and the subfolder for a new one. Several connections may
    /// share a config, so without a name each new index gets a subfolder of its own.
    fn new_folder(&self, stream: &StreamId, key: &KeyColumns, filter: Option<&str>) -> (String, String) {
        let (subject, own) = match &self.name {
            Some(name) => (serde_json::json!([stream, key.names(), name]), plain_name(name)),
            None => (
                serde_json::json!([stream, key.names(), self.source, filter]),
                format!("{:016x}", fastrand::u64(..)),
            ),
        };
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

/// A row index as a state holds it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedIndex {
    key: Vec<String>,
    /// How many keys the ranges hold.
    rows: u64,
    #[serde(rename = "in")]
    place: SavedPlace,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum SavedPlace {
    State(Contents),
    Files {
        folder: String,
        manifest: FileName,
        /// The manifest that the run which saved this state was given. No older one can come back.
        previous: Option<FileName>,
    },
}

impl SavedIndex {
    /// The names of the key's columns, sorted.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// How many rows were compared and delivered.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// What the index takes of the state's room.
    pub fn size(&self) -> Size {
        match &self.place {
            SavedPlace::State(contents) => contents.size(),
            SavedPlace::Files { .. } => Size::default(),
        }
    }

    /// Where the index is, for users.
    pub fn summary(&self) -> &'static str {
        match &self.place {
            SavedPlace::State(contents) if contents.blocks().any(|(block, _)| has_sums(block)) => {
                "row index in the state, with one sum for several rows"
            }
            SavedPlace::State(_) => "row index in the state",
            SavedPlace::Files { .. } => "row index in files",
        }
    }
}

fn has_sums(block: &Stored) -> bool {
    block.packed().is_some_and(|packed| packed.group() > 1)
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

/// One stream's row index, for the length of a run.
pub struct RowIndex {
    /// The ranges and notes.
    pub contents: Contents,
    stream: StreamId,
    key: KeyColumns,
    store: Store,
    room: SharedRoom,
    /// Notes of records that are being sent, and that `contents` does not cover yet.
    open_notes: Vec<Stored>,
    /// The latest manifest, unless a note was written after it.
    manifest: Option<FileName>,
    previous_manifest: Option<FileName>,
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
            .filter(|name| name.kind == Kind::Note && name.number > manifest.number)
            .collect();
        later_notes.sort();
        for name in later_notes {
            self.manifest = None;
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

    /// The stream that the index belongs to.
    pub fn stream(&self) -> &StreamId {
        &self.stream
    }

    /// Drops the index, and leaves its room in the state to the other streams.
    pub fn release(self) {
        self.room.record(&self.stream, Size::default());
    }

    /// Where the blocks are.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Every block, in key order.
    pub fn merge(&self) -> Merge {
        Merge::new(&self.store, self.contents.blocks())
    }

    /// The notes in memory, or `None` if they are too many.
    pub async fn overlay(&self) -> Result<Option<Overlay>> {
        let mut overlay = Overlay::default();
        match Merge::new(&self.store, self.contents.notes()).next().await? {
            Some(window) if window.is_last() => overlay.add(window),
            _ => return Ok(None),
        }
        Ok(Some(overlay))
    }

    /// Notes records that are about to be sent. In files, a later run finds the note by itself. In the state,
    /// it needs a checkpoint.
    ///
    /// Returns the note. If the records are all the rows of a range, it can also be that range's block.
    pub async fn note(&mut self, records: &Block) -> Result<Option<Stored>> {
        let note = self.store.put_as(Kind::Note, records, None).await?;
        if note.is_some() {
            self.manifest = None;
        }
        self.open_notes.extend(note.clone());
        Ok(note)
    }

    /// Whether records were noted that the index does not cover yet.
    pub fn has_open_notes(&self) -> bool {
        !self.open_notes.is_empty()
    }

    /// Call this once the ranges cover every record that was noted.
    pub fn drop_open_notes(&mut self) {
        self.open_notes.clear();
    }

    /// Call this once the noted records were sent, if no range covers them.
    pub fn confirm_open_notes(&mut self) {
        self.contents.sent.append(&mut self.open_notes);
    }

    /// Call this before ranges are replaced. A note would otherwise overrule a range that is newer.
    pub fn doubt_all_notes(&mut self) {
        let contents = &mut self.contents;
        contents.doubts.append(&mut contents.merged);
        contents.doubts.append(&mut contents.sent);
    }

    /// Call this once a comparison of the whole table has settled every key in the notes.
    pub fn drop_notes(&mut self) {
        self.doubt_all_notes();
        self.contents.doubts.clear();
    }

    /// Makes `blocks` all that was delivered. No two of them may hold the same key.
    pub fn replace_with(&mut self, blocks: Vec<Stored>) {
        self.contents = Contents {
            merged: blocks,
            ..Contents::default()
        };
    }

    /// Makes every row count as one that was never sent. The keys stay, so that deletions are still found.
    pub async fn forget_rows(&mut self) -> Result<()> {
        let blocks = self.merged_keys(RowHash::MAYBE).await?;
        self.replace_with(blocks);
        Ok(())
    }

    /// For an index of keys alone: merges notes once they are many. The cost is in proportion to the notes.
    pub async fn merge_notes_if_due(&mut self) -> Result<()> {
        let keys = |blocks: &[Stored]| blocks.iter().map(Stored::keys).sum::<u64>() as usize;
        let contents = &self.contents;
        let noted = keys(&contents.sent);
        let is_many = contents.sent.len() + contents.doubts.len() > MAX_NOTES + noted / LARGE_NOTE_KEYS;
        if noted > 2 * keys(&contents.merged).max(BLOCK_KEYS) || (is_many && !contents.doubts.is_empty()) {
            self.merge_all_keys().await?;
        } else if is_many {
            let mut merge = Merge::new(&self.store, contents.sent.iter().map(|block| (block, true)));
            let mut blocks = Vec::new();
            while let Some(window) = merge.next().await? {
                let entries = window.claims.into_iter().map(|claim| claim.entry);
                self.put_in_blocks(entries.collect(), &mut blocks).await?;
            }
            self.contents.sent = blocks;
        }
        Ok(())
    }

    /// For an index of keys alone: makes it as small as it can be.
    pub async fn merge_all_keys(&mut self) -> Result<()> {
        let blocks = self.merged_keys(RowHash::UNKNOWN).await?;
        self.replace_with(blocks);
        Ok(())
    }

    /// Every delivered key, with `hash` in place of its own.
    async fn merged_keys(&self, hash: RowHash) -> Result<Vec<Stored>> {
        let mut merge = self.merge();
        let mut blocks = Vec::new();
        while let Some(window) = merge.next().await? {
            let entries = window.delivered().map(|entry| Entry::new(entry.key, hash));
            self.put_in_blocks(entries.collect(), &mut blocks).await?;
        }
        Ok(blocks)
    }

    async fn put_in_blocks(&self, entries: Vec<Entry>, blocks: &mut Vec<Stored>) -> Result<()> {
        for entries in entries.chunks(BLOCK_KEYS) {
            blocks.extend(self.store.put(&Block::new(entries.to_vec()), None).await?);
        }
        Ok(())
    }

    /// The bytes that the keys may take in the state, or `None` if they are in files.
    pub fn room_for_keys(&self) -> Option<usize> {
        (!self.store.has_files()).then(|| self.room.allowance(&self.stream).keys)
    }

    /// The bytes that [`save`](Self::save) writes, into the state or into a manifest.
    pub fn saved_bytes(&self) -> usize {
        self.contents.size().total
    }

    /// Gives up hashes until the index fits in the state. Fails if even its keys do not.
    pub fn fit(&mut self) -> Result<(), TooManyKeys> {
        if self.store.has_files() {
            self.room.record(&self.stream, Size::default());
            return Ok(());
        }
        let allowance = self.room.allowance(&self.stream);
        let mut size = self.contents.size();
        if size.keys > allowance.keys {
            return Err(TooManyKeys);
        }
        // A checkpoint also holds the keys in doubt, so some room is left for those.
        let allowed = allowance.total - allowance.total / 8;
        while size.total > allowed.max(size.keys) && self.store.group() < MAX_GROUP {
            self.store.set_group(2 * self.store.group());
            self.contents.set_group(self.store.group());
            size = self.contents.size();
        }
        self.room.record(&self.stream, size);
        Ok(())
    }

    /// The index for a checkpoint. The keys of open notes are in doubt there.
    pub async fn save(&mut self) -> Result<SavedIndex> {
        self.fit()?;
        let mut contents = self.contents.clone();
        contents.doubts.extend_from_slice(&self.open_notes);
        let place = match self.store.files() {
            None => {
                // Rows in doubt are mostly sent again anyway, so their hashes are not worth any room.
                for note in &mut contents.doubts {
                    note.drop_hashes();
                }
                SavedPlace::State(contents)
            }
            Some(files) => {
                let bytes = serde_json::to_vec(&contents).map_err(Error::unexpected)?;
                let manifest = files.write(Kind::Manifest, bytes, self.manifest).await?;
                self.manifest = Some(manifest);
                SavedPlace::Files {
                    folder: files.folder.clone(),
                    manifest,
                    previous: self.previous_manifest,
                }
            }
        };
        Ok(SavedIndex {
            key: self.key.names().to_vec(),
            rows: self.contents.rows(),
            place,
        })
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

//! Reads the files back, for `verify`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use tidemark_protocol::{Error, Result};

use super::changes::without_changes;
use super::folder::StreamFolder;
use super::folder_error;
use crate::sinks::{Found, StoredCopy, VisitRow};
use crate::source::selection::{SelectedStream, Selection};
use crate::table::{DataType, Decoder, Layout, Mode, Values};

pub(super) struct StoredLines(Vec<(StreamFolder, Result<Layout>)>);

impl StoredLines {
    pub(super) fn new(root: &Path, recipe: &str, selection: &Selection) -> Self {
        let of_stream = |stream| (StreamFolder::new(root, recipe, stream), layout(stream, selection));
        Self(selection.streams.iter().map(of_stream).collect())
    }
}

/// Lines are folded by key wherever there is one, and their values are compared as JSON.
fn layout(stream: &SelectedStream, selection: &Selection) -> Result<Layout> {
    let mode = match Mode::of(stream) {
        Mode::Overwrite => Mode::Overwrite,
        _ if stream.key().is_empty() => Mode::Append,
        _ => Mode::Current,
    };
    let mut layout = Layout::new(stream, selection, mode)?;
    for (index, column) in layout.columns.iter_mut().enumerate() {
        // Integer keys must sort as numbers.
        if !(layout.key.contains(&index) && matches!(column.data_type, DataType::Integer { .. })) {
            column.data_type = DataType::Json;
        }
    }
    layout.allows_null_keys = true;
    Ok(layout)
}

impl StoredCopy for StoredLines {
    fn layout(&self, stream: usize) -> Result<Layout> {
        self.0[stream].1.clone()
    }

    fn read(&mut self, stream: usize, visit: VisitRow<'_>) -> Result<Found> {
        let mut decoder = Decoder::new(self.layout(stream)?);
        let folder = &self.0[stream].0;
        let unreadable = |error| folder_error(folder.path(), error);
        let (mut line, mut row) = (String::new(), Vec::new());
        for path in folder.published().map_err(unreadable)? {
            let mut file = BufReader::with_capacity(256 << 10, File::open(&path).map_err(unreadable)?);
            while file.read_line(&mut line).map_err(unreadable)? > 0 {
                row.clear();
                let decoded = match without_changes(&line) {
                    Some((data, changes)) => decoder.decode(&data, Some(changes), &mut row),
                    None => decoder.decode(&line, None, &mut row),
                };
                match decoded {
                    Ok(is_deletion) => visit(Values(&row), is_deletion)?,
                    Err(_) if line.trim().is_empty() => {}
                    Err(_) => {
                        return Err(Error::config(format!(
                            "{} has a line that is no record of the stream. Rebuild the copy with `tidemark run --overwrite`.",
                            path.display()
                        )));
                    }
                }
                line.clear();
            }
        }
        // A stream that has never had a record has no folder, so none counts as missing.
        Ok(Found::Rows)
    }

    fn is_log(&self) -> bool {
        true
    }
}

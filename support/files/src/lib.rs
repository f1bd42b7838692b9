//! Whole files in a local folder or on S3.
//!
//! A file appears complete or not at all, and survives a crash once its write has returned. So a caller may
//! name a file in its state as soon as it has written the file.

pub mod local;
pub mod s3;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use tidemark_protocol::{Error, Result};
use url::Url;

/// A local folder, or a prefix in a bucket. A file's name is relative to it, and may hold `/`.
#[derive(Clone)]
pub struct Folder {
    place: Place,
    /// What messages call the folder. It holds no credentials.
    label: Arc<str>,
    /// Whether other programs read the files.
    is_shared: bool,
}

#[derive(Clone)]
enum Place {
    Local(PathBuf),
    Bucket {
        client: Arc<dyn ObjectStore>,
        prefix: Path,
    },
}

impl Folder {
    /// Takes a path, a `file://` URL or an `s3://` URL. It makes no request and creates nothing.
    pub fn open(location: &str) -> Result<Self> {
        let location = location.trim();
        // No message quotes the location, since it may hold credentials.
        if !location.contains("://") {
            if is_mistyped_address(location) || location.starts_with('$') {
                return Err(Error::config(
                    "it looks like an address or a variable, but is no URL. Write it as s3://bucket/prefix, or start \
                     a folder with / or ./",
                ));
            }
            return Self::local(location.into());
        }
        let url = Url::parse(location)
            .map_err(|cause| Error::config(format!("it is not a valid URL ({cause}). Fix it.")))?;
        match url.scheme() {
            "file" => Self::local(url.to_file_path().map_err(|()| {
                Error::config("a file:// URL must name no host. Write it as file:///path, or give the path.")
            })?),
            "s3" => {
                let (client, prefix) = s3::connect(&url)?;
                Ok(Self {
                    label: format!("s3://{}/{prefix}", url.authority()).into(),
                    is_shared: false,
                    place: Place::Bucket {
                        client: Arc::new(client),
                        prefix,
                    },
                })
            }
            _ => Err(Error::config(
                "its scheme is not supported. Give a folder, or s3://bucket/prefix.",
            )),
        }
    }

    fn local(written: PathBuf) -> Result<Self> {
        let path = local::resolve(&written, "".as_ref())?;
        Ok(Self {
            label: path.display().to_string().into(),
            is_shared: false,
            place: Place::Local(path),
        })
    }

    /// A folder that lasts as long as its clones do, for tests.
    pub fn in_memory() -> Self {
        Self {
            place: Place::Bucket {
                client: Arc::new(InMemory::new()),
                prefix: Path::default(),
            },
            label: "memory".into(),
            is_shared: false,
        }
    }

    /// The same folder, for files that other programs read. On disk they get the usual permissions, and are
    /// hidden until they are whole. Only one write may run in a subfolder at a time.
    #[must_use]
    pub fn shared(self) -> Self {
        Self {
            is_shared: true,
            ..self
        }
    }

    /// The folder's path or URL, without credentials.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The names of all files below `subfolder`, relative to it. A subfolder that does not exist has none.
    pub async fn list(&self, subfolder: &str) -> Result<Vec<String>> {
        match &self.place {
            Place::Local(root) => self.on_disk(root, subfolder, local::list).await,
            Place::Bucket { client, prefix } => {
                let path = object_path(prefix, subfolder)?;
                let objects: Vec<_> = client
                    .list(Some(&path))
                    .try_collect()
                    .await
                    .map_err(|error| self.s3_error(error))?;
                let names = objects
                    .iter()
                    .filter_map(|object| object.location.prefix_match(&path));
                Ok(names.map(|parts| Path::from_iter(parts).into()).collect())
            }
        }
    }

    /// A file's bytes, or `None` if there is no such file.
    pub async fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match &self.place {
            Place::Local(root) => self.on_disk(root, name, local::read).await,
            Place::Bucket { client, prefix } => {
                let path = object_path(prefix, name)?;
                match async { client.get(&path).await?.bytes().await }.await {
                    Ok(bytes) => Ok(Some(bytes.into())),
                    Err(error) if s3::is_absent(&error) => Ok(None),
                    Err(error) => Err(self.s3_error(error)),
                }
            }
        }
    }

    /// The last `length` bytes of a file, or all of a shorter one.
    pub async fn read_end(&self, name: &str, length: u64) -> Result<Vec<u8>> {
        match &self.place {
            Place::Local(root) => {
                self.on_disk(root, name, move |path| local::read_end(path, length))
                    .await
            }
            Place::Bucket { client, prefix } => {
                let path = object_path(prefix, name)?;
                let options = GetOptions::new().with_range(Some(GetRange::Suffix(length)));
                let bytes = async { client.get_opts(&path, options).await?.bytes().await }.await;
                bytes.map(Vec::from).map_err(|error| self.s3_error(error))
            }
        }
    }

    /// Gives a file another name, in place of any file that has that name. On S3 a kill can leave both names.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        match &self.place {
            Place::Local(root) => {
                let to = root.join(relative_path(to)?.as_ref());
                self.on_disk(root, from, move |from| local::rename(from, &to))
                    .await
            }
            Place::Bucket { client, prefix } => {
                let (from, to) = (object_path(prefix, from)?, object_path(prefix, to)?);
                let renamed = client.rename(&from, &to).await;
                renamed.map_err(|error| self.s3_error(error))
            }
        }
    }

    /// Creates or replaces a file. On disk, only its owner may read it, unless the folder is shared.
    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        match &self.place {
            Place::Local(root) => {
                let write = if self.is_shared {
                    local::write_shared
                } else {
                    local::write
                };
                self.on_disk(root, name, move |path| write(path, &bytes)).await
            }
            Place::Bucket { client, prefix } => {
                let written = client.put(&object_path(prefix, name)?, bytes.into()).await;
                written.map(drop).map_err(|error| self.s3_error(error))
            }
        }
    }

    /// Removes a file, if it exists.
    pub async fn remove(&self, name: &str) -> Result<()> {
        match &self.place {
            Place::Local(root) => self.on_disk(root, name, local::remove).await,
            Place::Bucket { client, prefix } => match client.delete(&object_path(prefix, name)?).await {
                Err(error) if !s3::is_absent(&error) => Err(self.s3_error(error)),
                _ => Ok(()),
            },
        }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        root: &std::path::Path,
        name: &str,
        work: impl FnOnce(&std::path::Path) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = root.join(relative_path(name)?.as_ref());
        tokio::task::spawn_blocking(move || work(&path))
            .await
            .map_err(Error::unexpected)?
            .map_err(|cause| local::folder_error("the folder", root, cause))
    }

    fn s3_error(&self, error: object_store::Error) -> Error {
        s3::classify(error).context(&self.label)
    }
}

/// Whether text with no `://` was still meant as an address, such as `host=db`, `s3:/bucket` or `s3//bucket`.
pub fn is_mistyped_address(location: &str) -> bool {
    let first_part = location.split('/').next().unwrap_or_default();
    first_part.contains([':', '=']) || location.starts_with("s3//")
}

/// Refuses a name such as `../x`, which would lead out of the folder.
fn relative_path(name: &str) -> Result<Path> {
    Path::parse(name).map_err(|_| Error::config(format!("`{name}` is not a valid name for a file.")))
}

fn object_path(prefix: &Path, name: &str) -> Result<Path> {
    Ok(prefix.parts().chain(relative_path(name)?.parts()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn files_are_written_listed_read_and_removed() {
        let root = tempfile::tempdir().unwrap();
        let on_disk = Folder::open(&format!(" {}/new folder ", root.path().display())).unwrap();
        for folder in [on_disk, Folder::in_memory()] {
            assert_eq!(folder.list("a").await.unwrap(), [""; 0]);
            folder.write("a/b/c", b"one".to_vec()).await.unwrap();
            folder.write("ab/d", b"two".to_vec()).await.unwrap();
            assert_eq!(folder.list("a").await.unwrap(), ["b/c"]);
            assert_eq!(folder.read("a/b/c").await.unwrap().unwrap(), b"one");
            assert_eq!(folder.read_end("a/b/c", 2).await.unwrap(), b"ne");
            folder.rename("ab/d", "a/b/c").await.unwrap();
            assert_eq!(folder.read_end("a/b/c", 9).await.unwrap(), b"two");
            folder.remove("a/b/c").await.unwrap();
            folder.remove("a/b/c").await.unwrap();
            assert_eq!(folder.read("a/b/c").await.unwrap(), None);
            assert!(folder.read("a/../../secret").await.is_err());
        }
    }

    #[test]
    fn no_message_shows_credentials() {
        for location in [
            "s3://key:hunter2@bucket/prefix",
            "gs://bucket?secret=hunter2",
            "s3://bucket/prefix?secret_access_key=a&hunter2",
        ] {
            let message = Folder::open(location).err().unwrap().to_string();
            assert!(!message.contains("hunter2"), "{message}");
        }
        let location = "s3://bucket/prefix?endpoint=http://127.0.0.1:1&access_key_id=a&secret_access_key=b";
        assert_eq!(Folder::open(location).unwrap().label(), "s3://bucket/prefix");
    }
}

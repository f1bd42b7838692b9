//! Files of a repository's default branch as assets.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use globset::{Glob, GlobMatcher};
use serde_json::{Value, json};
use tidemark_http::{Client, Endpoint};
use tidemark_protocol::assets::{Asset, AssetId};
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Result, StreamId, json};

use crate::api::{self, GitHubApi};
use crate::config::Docs;
use crate::repositories::Repository;

/// A larger file is described without its content.
const MAX_CONTENT_BYTES: u64 = 1 << 20;

/// The filter that decides which files are documents.
pub(crate) struct Documents {
    repositories: Vec<String>,
    /// Each folder ends with a slash, except the root, which is empty.
    folders: Vec<String>,
    names: GlobMatcher,
}

pub(crate) struct File {
    pub(crate) path: String,
    pub(crate) sha: String,
    size: u64,
}

impl Documents {
    pub(crate) fn new(docs: &Docs) -> Result<Self> {
        let names = Glob::new(docs.pattern.as_deref().unwrap_or("*.md")).map_err(|error| {
            Error::config(format!("`docs.pattern`: {error}. Write it like *.md.")).with_cause(error)
        })?;
        let folders = match &docs.paths {
            Some(paths) => paths.iter().map(|path| folder_prefix(path)).collect(),
            None => vec!["docs/".to_owned()],
        };
        Ok(Self {
            repositories: docs.repos.clone(),
            folders,
            names: names.compile_matcher(),
        })
    }

    /// `repository` is the name without its owner.
    pub(crate) fn is_document(&self, repository: &str, path: &str) -> bool {
        self.covers_repository(repository)
            && self.folders.iter().any(|folder| path.starts_with(folder))
            && self.names.is_match(file_name(path))
    }

    /// A repository's documents, or `None` if the token may not read its files.
    ///
    /// GitHub truncates a large recursive tree. Such a tree is listed again without recursion, and then each
    /// subfolder that may hold documents is listed recursively.
    pub(crate) async fn list(
        &self,
        client: &Client<GitHubApi>,
        repository: &Repository,
    ) -> Result<Option<Vec<File>>> {
        let mut files = Vec::new();
        if !self.covers_repository(&repository.name) {
            return Ok(Some(files));
        }
        let mut pending = vec![(String::new(), repository.default_branch.clone(), true)];
        while let Some((folder, tree, is_recursive)) = pending.pop() {
            let mut request = api::resource(client, &repository.path(&format!("git/trees/{tree}")));
            if is_recursive {
                request = request.query("recursive", "1");
            }
            let reply = client.call(&request).await?;
            if reply.status == 409 {
                // The repository is empty.
                break;
            }
            if api::is_denied(&reply) {
                return Ok(None);
            }
            let listing: Value = client.parse(&reply)?;
            if listing["truncated"] == true {
                if !is_recursive {
                    return Err(Error::config(format!(
                        "GitHub lists only a part of the folder /{folder} in {}, as it has too many entries. \
                         Leave the repository out of `docs.repos`.",
                        repository.full_name()
                    )));
                }
                pending.push((folder, text(&listing["sha"]).to_owned(), false));
                continue;
            }
            for entry in json::items(&listing["tree"]) {
                let path = format!("{folder}{}", text(&entry["path"]));
                let sha = text(&entry["sha"]).to_owned();
                if entry["type"] == "blob" && self.is_document(&repository.name, &path) {
                    let size = entry["size"].as_u64().unwrap_or_default();
                    files.push(File { path, sha, size });
                } else if entry["type"] == "tree" && !is_recursive {
                    let subfolder = format!("{path}/");
                    if self.may_hold_documents(&subfolder) {
                        pending.push((subfolder, sha, true));
                    }
                }
            }
        }
        Ok(Some(files))
    }

    fn may_hold_documents(&self, folder: &str) -> bool {
        self.folders
            .iter()
            .any(|wanted| wanted.starts_with(folder) || folder.starts_with(wanted))
    }

    fn covers_repository(&self, repository: &str) -> bool {
        !self.folders.is_empty()
            && (self.repositories.is_empty()
                || self
                    .repositories
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(repository)))
    }
}

impl File {
    /// The id is based on the file's path, so an edit keeps the URN.
    pub(crate) fn id(&self, repository: &Repository) -> AssetId {
        let name = file_name(&self.path);
        let name = StreamId {
            name: name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_owned(),
            namespace: Some(repository.full_name()),
        };
        AssetId::new("document", format!("{}/{}", repository.node_id, self.path), name)
    }

    pub(crate) async fn describe(
        &self,
        client: &Client<GitHubApi>,
        repository: &Repository,
    ) -> Result<Asset> {
        let mut asset = Asset::new(self.id(repository));
        asset.link("belongs_to", "repository", Some(&repository.node_id));
        let content = self.content(client, repository).await?;
        asset.set(json!({
            "path": self.path,
            "file_name": file_name(&self.path),
            "content": content,
            "html_url": self.html_url(repository),
            "repo": repository.full_name(),
            "size": self.size,
            "sha": self.sha,
        }));
        Ok(asset)
    }

    async fn content(&self, client: &Client<GitHubApi>, repository: &Repository) -> Result<Option<String>> {
        if self.size > MAX_CONTENT_BYTES {
            return Ok(None);
        }
        let request = api::resource(client, &repository.path(&format!("git/blobs/{}", self.sha)));
        let blob: Value = client.parse(&client.call(&request).await?)?;
        let bytes = BASE64_STANDARD
            .decode(text(&blob["content"]).replace('\n', ""))
            .map_err(Error::unexpected)?;
        if (bytes.len() as u64) < self.size {
            return Err(Error::transient(format!(
                "GitHub gave {} of the {} bytes of {} in {}. Run again.",
                bytes.len(),
                self.size,
                self.path,
                repository.full_name()
            )));
        }
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn html_url(&self, repository: &Repository) -> Option<String> {
        let home = Endpoint::new("api_url", text(&repository.item()["html_url"])).ok()?;
        let path = format!("blob/{}/{}", repository.default_branch, self.path);
        Some(home.url(path.split('/')).into())
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Turns a configured folder such as `./a//b` into the prefix `a/b/`.
fn folder_prefix(path: &str) -> String {
    path.split('/')
        .filter(|part| !["", "."].contains(part))
        .map(|part| format!("{part}/"))
        .collect()
}

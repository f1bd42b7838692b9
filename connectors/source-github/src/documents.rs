//! Files of a repository's default branch as assets.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use globset::{Glob, GlobMatcher};
use serde_json::{Value, json};
use tidemark_http::Client;
use tidemark_protocol::assets::{Asset, AssetId, Edge};
use tidemark_protocol::{Error, Result, StreamId};

use crate::api::{self, Hub, text};
use crate::config::Docs;
use crate::repositories::Repository;

/// A larger file is described without its content.
const LARGEST_CONTENT: u64 = 1 << 20;

/// Which files are documents.
pub(crate) struct Documents {
    repositories: Vec<String>,
    /// Each ends with a slash, unless it is the root.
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
        let names = Glob::new(docs.pattern.as_deref().unwrap_or("*.md"))
            .map_err(|error| Error::config(format!("`docs.pattern`: {error}. Write it like *.md.")))?;
        let folder = |path: &String| {
            path.split('/')
                .filter(|part| !["", "."].contains(part))
                .map(|part| format!("{part}/"))
                .collect()
        };
        let folders = docs.paths.as_ref().map_or(vec!["docs/".to_owned()], |paths| {
            paths.iter().map(folder).collect()
        });
        Ok(Self {
            repositories: docs.repos.clone(),
            folders,
            names: names.compile_matcher(),
        })
    }

    /// Whether a file of a repository with this name is one.
    pub(crate) fn has(&self, repository: &str, path: &str) -> bool {
        self.looks_in(repository)
            && self.folders.iter().any(|folder| path.starts_with(folder))
            && self.names.is_match(file_name(path))
    }

    /// A repository's documents, unless the token may not read its files.
    pub(crate) async fn list(
        &self,
        client: &Client<Hub>,
        repository: &Repository,
    ) -> Result<Option<Vec<File>>> {
        let (mut files, mut trees) = (Vec::new(), Vec::new());
        trees.extend(
            self.looks_in(&repository.name)
                .then(|| (String::new(), repository.default_branch.clone(), true)),
        );
        while let Some((folder, tree, is_recursive)) = trees.pop() {
            let request = api::resource(client, &repository.path(&format!("git/trees/{tree}")));
            let reply = client
                .call(&if is_recursive {
                    request.query("recursive", "1")
                } else {
                    request
                })
                .await?;
            let listing: Value = match reply.status.as_u16() {
                // It is empty.
                409 => break,
                _ if api::is_denied(&reply) => return Ok(None),
                _ => client.parse(&reply)?,
            };
            if listing["truncated"] == true {
                if !is_recursive {
                    return Err(Error::config(format!(
                        "GitHub lists only a part of the folder /{folder} in {}, as it has too many entries. Leave \
                         the repository out of `docs.repos`.",
                        repository.full_name()
                    )));
                }
                trees.push((folder, text(&listing["sha"]).to_owned(), false));
                continue;
            }
            for entry in listing["tree"].as_array().into_iter().flatten() {
                let (path, sha) = (
                    format!("{folder}{}", text(&entry["path"])),
                    text(&entry["sha"]).to_owned(),
                );
                if entry["type"] == "blob" && self.has(&repository.name, &path) {
                    files.push(File {
                        path,
                        sha,
                        size: entry["size"].as_u64().unwrap_or_default(),
                    });
                } else if entry["type"] == "tree" && !is_recursive {
                    let below = format!("{path}/");
                    let may_hold_any = self
                        .folders
                        .iter()
                        .any(|wanted| wanted.starts_with(&below) || below.starts_with(wanted));
                    trees.extend(may_hold_any.then_some((below, sha, true)));
                }
            }
        }
        Ok(Some(files))
    }

    fn looks_in(&self, repository: &str) -> bool {
        !self.folders.is_empty()
            && (self.repositories.is_empty()
                || self
                    .repositories
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(repository)))
    }
}

impl File {
    /// By its place, so that an edit keeps its URN.
    pub(crate) fn id(&self, repository: &Repository) -> AssetId {
        let name = file_name(&self.path);
        let name = StreamId {
            name: name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_owned(),
            namespace: Some(repository.full_name()),
        };
        AssetId::new("document", format!("{}/{}", repository.node_id, self.path), name)
    }

    pub(crate) async fn describe(&self, client: &Client<Hub>, repository: &Repository) -> Result<Asset> {
        let mut content = None;
        if self.size <= LARGEST_CONTENT {
            let request = api::resource(client, &repository.path(&format!("git/blobs/{}", self.sha)));
            let blob: Value = client.parse(&client.call(&request).await?)?;
            let bytes = BASE64_STANDARD
                .decode(text(&blob["content"]).replace('\n', ""))
                .map_err(Error::system)?;
            if (bytes.len() as u64) < self.size {
                return Err(Error::transient(format!(
                    "GitHub gave {} of the {} bytes of {} in {}. Run again.",
                    bytes.len(),
                    self.size,
                    self.path,
                    repository.full_name()
                )));
            }
            content = Some(String::from_utf8_lossy(&bytes).into_owned());
        }
        let home = tidemark_http::Endpoint::new("api_url", text(&repository.item()["html_url"])).ok();
        let address = home.map(|home| {
            home.url(
                ["blob"]
                    .into_iter()
                    .chain(repository.default_branch.split('/'))
                    .chain(self.path.split('/')),
            )
        });
        let mut asset = Asset::new(self.id(repository));
        asset.edges.push(Edge::to(
            "belongs_to",
            AssetId::unnamed("repository", &repository.node_id),
        ));
        asset.set(json!({
            "path": self.path,
            "file_name": file_name(&self.path),
            "content": content,
            "html_url": address.map(String::from),
            "repo": repository.full_name(),
            "size": self.size,
            "sha": self.sha,
        }));
        Ok(asset)
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

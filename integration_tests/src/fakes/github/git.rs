//! Commits, branches and files.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::bodies::{api_url, author, linked};
use super::gate::{refusal, sha};
use super::paging::NO_CAP;
use super::routes::Call;
use super::world::{Repository, timestamp};
use crate::fakes::http::Reply;

/// 2100-01-01. Git accepts no later time, and none before 1970.
const END_OF_TIME: i64 = 4_102_444_800;

/// The most commits that a comparison lists and counts. Only `ahead_by` counts beyond this.
const MAX_COMPARED: usize = 10_000;

pub(super) struct Commit {
    parents: Vec<usize>,
    time: i64,
    is_pruned: bool,
}

impl Repository {
    /// Adds a commit at each time, authored an hour earlier. The messages are numbers that count from 1.
    pub fn commit(&mut self, branch: &str, times: impl IntoIterator<Item = i64>) {
        for time in times {
            let parents = self
                .branches
                .insert(branch.into(), self.commits.len())
                .into_iter()
                .collect();
            self.commits.push(Commit {
                parents,
                time,
                is_pruned: false,
            });
        }
    }

    /// Adds a commit that merges a branch into `main`.
    pub fn merge(&mut self, branch: &str, time: i64) {
        self.commit("main", [time]);
        self.commits
            .last_mut()
            .expect("just added")
            .parents
            .push(self.branches[branch]);
    }

    /// Forgets the commits that no branch has.
    pub fn prune(&mut self) {
        let kept: BTreeSet<_> = self
            .branches
            .values()
            .flat_map(|head| self.history(*head))
            .collect();
        for (index, commit) in self.commits.iter_mut().enumerate() {
            commit.is_pruned = !kept.contains(&index);
        }
    }

    fn history(&self, head: usize) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        let mut next = vec![head];
        while let Some(index) = next.pop() {
            if found.insert(index) {
                next.extend(&self.commits[index].parents);
            }
        }
        found
    }

    fn resolve(&self, name: &str) -> Option<usize> {
        let by_sha = || {
            (0..self.commits.len())
                .find(|index| !self.commits[*index].is_pruned && sha((self.id, index)) == name)
        };
        self.branches.get(name).copied().or_else(by_sha)
    }

    fn commit_body(&self, index: usize) -> Value {
        let Commit { parents, time, .. } = &self.commits[index];
        let id = sha((self.id, index));
        let url = api_url(self, &format!("commits/{id}"));
        let signed =
            |time: i64| json!({"name": "Octo Cat", "email": "octocat@example.com", "date": timestamp(time)});
        let parents: Vec<_> = parents
            .iter()
            .map(|parent| json!({"sha": sha((self.id, parent)), "url": url}))
            .collect();
        let commit = json!({
            "url": url, "author": signed(time - 3600), "committer": signed(*time), "message": (index + 1).to_string(),
            "comment_count": 0, "tree": {"sha": sha(""), "url": url},
        });
        let body = json!({"sha": id, "node_id": format!("C_{id}"), "commit": commit, "author": author(), "committer": null, "parents": parents});
        linked(body, &url, "html comments")
    }

    /// The paths of all files and folders. A folder's path ends with a slash.
    fn paths(&self) -> BTreeSet<&str> {
        let folders = self
            .files
            .keys()
            .flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..=end]));
        folders.chain(self.files.keys().map(String::as_str)).collect()
    }

    fn tree(&self, name: &str, is_recursive: bool) -> Option<Value> {
        let paths = self.paths();
        let folder = if name == "main" {
            ""
        } else {
            paths.iter().copied().chain([""]).find(|path| sha(path) == name)?
        };
        let entry = |path: &str| {
            let own = path.strip_prefix(folder)?.trim_end_matches('/');
            (!own.is_empty() && (is_recursive || !own.contains('/'))).then(|| match self.files.get(path) {
                Some(content) => json!({"path": own, "mode": "100644", "type": "blob", "sha": sha(content), "size": content.len()}),
                None => json!({"path": own, "mode": "040000", "type": "tree", "sha": sha(path)}),
            })
        };
        let entries: Vec<_> = paths.iter().copied().filter_map(entry).collect();
        let limit = self
            .most_tree_entries
            .filter(|_| is_recursive)
            .or(self.most_folder_entries)
            .unwrap_or(100_000)
            .min(entries.len());
        Some(json!({"sha": sha(folder), "tree": entries[..limit], "truncated": limit < entries.len()}))
    }
}

impl Call<'_> {
    pub(super) fn git(&self, repository: &Repository, path: &str, rest: &[&str]) -> Option<Reply> {
        let commits =
            |indexes: Vec<usize>| self.page(path, &indexes, NO_CAP, |index| repository.commit_body(*index));
        let body = match rest {
            ["commits"] | ["git", ..] if repository.branches.is_empty() => {
                return Some(refusal(409, "Git Repository is empty."));
            }
            ["commits"] => {
                let head = repository.resolve(&self.request.query("sha").unwrap_or("main".into()))?;
                let is_valid = ["since", "until"]
                    .iter()
                    .filter_map(|name| self.time(name))
                    .all(|time| (0..END_OF_TIME).contains(&time));
                let times = self.earliest()..=self.time("until").unwrap_or(i64::MAX);
                let is_wanted = |index: &usize| is_valid && times.contains(&repository.commits[*index].time);
                return Some(commits(
                    repository
                        .history(head)
                        .into_iter()
                        .rev()
                        .filter(is_wanted)
                        .collect(),
                ));
            }
            ["compare", heads] => {
                let (base, head) = heads.split_once("...")?;
                let base = repository.history(repository.resolve(base)?);
                let head = repository.history(repository.resolve(head)?);
                if base.is_disjoint(&head) {
                    return None;
                }
                let ahead = head.difference(&base).count();
                let behind = base.difference(&head).count();
                let status = [["identical", "behind"], ["ahead", "diverged"]][ahead.min(1)][behind.min(1)];
                let page = commits(head.difference(&base).copied().take(MAX_COMPARED).collect());
                let commits: Value = serde_json::from_str(&page.body).ok()?;
                let body = json!({"status": status, "ahead_by": ahead, "behind_by": behind, "total_commits": ahead.min(MAX_COMPARED), "commits": commits});
                return Some(Reply {
                    body: body.to_string(),
                    ..page
                });
            }
            ["branches", name @ ..] => {
                json!({"name": name.join("/"), "commit": repository.commit_body(*repository.branches.get(&name.join("/"))?), "protected": false})
            }
            ["git", "trees", name] => repository.tree(name, self.request.query("recursive").is_some())?,
            ["git", "blobs", id] => {
                let content = repository.files.values().find(|content| sha(content) == *id)?;
                let given = repository
                    .most_blob_bytes
                    .unwrap_or(usize::MAX)
                    .min(content.len());
                let lines: String = content.as_bytes()[..given]
                    .chunks(45)
                    .map(|line| STANDARD.encode(line) + "\n")
                    .collect();
                let url = api_url(repository, &rest.join("/"));
                json!({"content": lines, "encoding": "base64", "sha": id, "size": content.len(), "node_id": format!("B_{id}"), "url": url})
            }
            ["contents", file @ ..] => {
                json!({"type": "file", "path": file.join("/"), "sha": sha(repository.files.get(&file.join("/"))?)})
            }
            _ => return None,
        };
        Some(Reply::json(200, body))
    }
}

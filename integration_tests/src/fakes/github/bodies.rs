//! Resources as JSON, with the fields that GitHub's description requires.

use serde_json::{Value, json};

use super::routes::Call;
use super::world::{Item, Kind, ORGANIZATIONS, Repository, Team, User, day, timestamp};

pub(super) fn api_url(repository: &Repository, rest: &str) -> String {
    format!(
        "https://api.github.example/repos/{}/{rest}",
        repository.full_name()
    )
}

/// Adds `url`, and a field `NAME_url` for each name.
pub(super) fn linked(mut body: Value, url: &str, names: &str) -> Value {
    body["url"] = url.into();
    for name in names.split_whitespace() {
        body[format!("{name}_url")] = format!("{url}/{name}").into();
    }
    body
}

fn merged(mut body: Value, more: Value) -> Value {
    body.as_object_mut()
        .expect("an object")
        .extend(more.as_object().cloned().expect("an object"));
    body
}

pub(super) fn user(id: u64, login: &str) -> Value {
    let body = json!({"login": login, "id": id, "node_id": format!("U_{id}"), "gravatar_id": "", "type": "User", "site_admin": false, "user_view_type": "public"});
    let names = "avatar html followers following gists starred subscriptions organizations repos events received_events";
    linked(body, &format!("https://api.github.example/users/{login}"), names)
}

pub(super) fn author() -> Value {
    user(583_231, "octocat")
}

pub(super) fn profile(of: &User) -> Value {
    merged(
        user(of.id, &of.login),
        json!({
            "name": of.login.to_uppercase(), "company": "Acme", "blog": "", "location": "Lisbon", "email": format!("{}@example.com", of.login),
            "hireable": null, "bio": of.bio, "public_repos": 0, "public_gists": 0, "followers": 0, "following": 0,
            "created_at": timestamp(day(0)), "updated_at": timestamp(day(0)),
        }),
    )
}

fn reactions(url: &str) -> Value {
    json!({"url": url, "total_count": 3, "+1": 2, "-1": 1, "laugh": 0, "confused": 0, "heart": 0, "hooray": 0, "eyes": 0, "rocket": 0})
}

fn dated(repository: &Repository, item: &Item, prefix: &str) -> Value {
    // An id is unique in the installation, and a pull request's id differs from its issue's.
    let id = (repository.id - 1) * 1_000_000 + item.number + if prefix == "PR" { 500_000 } else { 0 };
    json!({
        "id": id, "node_id": format!("{prefix}_{id}"), "body": format!("version {}", item.version),
        "created_at": timestamp(item.created), "updated_at": timestamp(item.updated),
    })
}

pub(super) fn comment(repository: &Repository, item: &Item) -> Value {
    let url = api_url(repository, &format!("issues/comments/{}", item.number));
    let own = json!({"user": author(), "author_association": "MEMBER", "performed_via_github_app": null, "reactions": reactions(&url)});
    linked(merged(dated(repository, item, "IC"), own), &url, "html issue")
}

impl Call<'_> {
    pub(super) fn repository(&self, repository: &Repository) -> Value {
        let Repository {
            id,
            owner,
            name,
            description,
            stars,
            updated,
            ..
        } = repository;
        let kind = if ORGANIZATIONS.contains(&owner.as_str()) {
            "Organization"
        } else {
            "User"
        };
        let mut body = json!({
            "id": id, "node_id": format!("R_{id}"), "name": name, "full_name": repository.full_name(), "description": description,
            "owner": merged(user(900, owner), json!({"type": kind})), "html_url": format!("https://github.example/{owner}/{name}"),
            "private": true, "visibility": "private", "default_branch": "main", "language": "Rust", "topics": ["retail"],
            "homepage": null, "license": null, "security_and_analysis": null, "permissions": {"admin": false, "push": true, "pull": true},
            "stargazers_count": stars, "created_at": timestamp(day(0)), "updated_at": timestamp(*updated), "pushed_at": timestamp(*updated),
        });
        let counts = "forks forks_count open_issues open_issues_count size watchers watchers_count"
            .split(' ')
            .map(|name| (name, json!(0)));
        let flags = "fork archived disabled is_template has_projects has_wiki has_pages has_discussions allow_forking web_commit_signoff_required";
        let flags = flags
            .split(' ')
            .chain(self.is_older.then_some("has_downloads"))
            .map(|name| (name, json!(false)));
        for (name, value) in counts.chain(flags) {
            body[name] = value;
        }
        for flag in ["has_issues", "has_pull_requests"] {
            body[flag] = (!repository.turned_off.contains(&flag)).into();
        }
        let names = "archive assignees blobs branches collaborators comments commits compare contents contributors deployments downloads
            events forks git_commits git_refs git_tags git issue_comment issue_events issues keys labels languages merges milestones
            notifications pulls releases ssh stargazers statuses subscribers subscription tags teams trees clone mirror hooks svn";
        linked(body, api_url(repository, "").trim_end_matches('/'), names)
    }

    /// What issues and pull requests share.
    fn topic(&self, repository: &Repository, item: &Item, prefix: &str) -> Value {
        let is_closed = item.number.is_multiple_of(3);
        let mut body = merged(
            dated(repository, item, prefix),
            json!({
                "number": item.number, "title": format!("Topic {}", item.number), "state": if is_closed { "closed" } else { "open" },
                "closed_at": is_closed.then(|| timestamp(item.created)), "user": author(), "assignees": [author()], "labels": [], "milestone": null,
                "locked": false, "active_lock_reason": null, "author_association": "MEMBER", "draft": false,
            }),
        );
        if self.is_older {
            body["assignee"] = author();
        }
        body
    }

    pub(super) fn issue(&self, repository: &Repository, item: &Item) -> Value {
        if self.world.is_terse {
            return dated(repository, item, "I");
        }
        let url = api_url(repository, &format!("issues/{}", item.number));
        let mut own = json!({"comments": 0, "state_reason": null, "closed_by": null, "performed_via_github_app": null, "reactions": reactions(&url)});
        if item.kind == Kind::Pull {
            own["pull_request"] = linked(json!({"merged_at": null}), &url, "html diff patch");
        }
        linked(
            merged(self.topic(repository, item, "I"), own),
            &url,
            "repository labels comments events html timeline",
        )
    }

    pub(super) fn pull(&self, repository: &Repository, item: &Item) -> Value {
        let url = api_url(repository, &format!("pulls/{}", item.number));
        let end = |branch: &str| json!({"label": branch, "ref": branch, "sha": "0".repeat(40), "user": author(), "repo": self.repository(repository)});
        let links = "comments commits statuses html issue review_comments review_comment";
        let mut own = json!({
            "head": end("topic"), "base": end("main"), "merged_at": null, "auto_merge": null, "requested_reviewers": [], "requested_teams": [],
            "_links": links.split(' ').chain(["self"]).map(|name| (name, json!({"href": url}))).collect::<Value>(),
        });
        if self.is_older {
            own["merge_commit_sha"] = "1".repeat(40).into();
        }
        linked(
            merged(self.topic(repository, item, "PR"), own),
            &url,
            &format!("diff patch {links}"),
        )
    }

    pub(super) fn release(&self, repository: &Repository, item: &Item) -> Value {
        let url = api_url(repository, &format!("releases/{}", item.number));
        let tag = format!("v{}", item.number);
        let asset = json!({
            "id": item.number, "node_id": "RA_1", "name": "shop.zip", "label": null, "state": "uploaded", "content_type": "application/zip", "size": 1,
            "digest": null, "download_count": item.downloads, "created_at": timestamp(item.created), "updated_at": timestamp(item.created), "uploader": author(),
        });
        let mut own = json!({
            "tag_name": tag, "name": tag, "target_commitish": "main", "draft": false, "prerelease": false, "published_at": timestamp(item.created),
            "author": author(), "assets": [linked(asset, &url, "browser_download")], "mentions_count": 1, "reactions": reactions(&url),
        });
        if self
            .request
            .header("accept")
            .is_some_and(|accept| accept.contains(".full"))
        {
            own["body_html"] = format!("<p>version {}</p>", item.version).into();
        }
        linked(
            merged(dated(repository, item, "RE"), own),
            &url,
            "html assets upload tarball zipball",
        )
    }

    pub(super) fn team(&self, team: &Team) -> Value {
        let simple = |Team { id, slug, .. }: &Team| {
            let body = json!({
                "id": id, "node_id": format!("T_{id}"), "slug": slug, "name": slug.to_uppercase(), "description": "A team", "privacy": "closed",
                "notification_setting": "notifications_enabled", "permission": "pull", "type": "organization",
            });
            linked(
                body,
                &format!("https://api.github.example/teams/{id}"),
                "html members repositories",
            )
        };
        merged(
            simple(team),
            json!({"parent": self.world.teams.iter().find(|other| Some(other.id) == team.parent).map(simple)}),
        )
    }
}

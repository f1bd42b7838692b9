//! The endpoints, with their parameters' defaults.

use chrono::DateTime;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::bodies;
use super::gate::{refusal, with};
use super::paging::{COMMENTS_CAP, NO_CAP, RELEASES_CAP};
use super::world::{Item, Kind, ORGANIZATIONS, Repository, User, World};
use crate::fakes::http::{Reply, Request};

/// A request that passed the gate.
pub(super) struct Call<'a> {
    pub(super) world: &'a World,
    pub(super) request: &'a Request,
    /// What links start with.
    pub(super) root: String,
    /// Whether the request asks for version 2022-11-28.
    pub(super) is_older: bool,
}

impl Call<'_> {
    /// `None` stands for "404 Not Found".
    pub(super) fn route(&self, path: &str) -> Option<Reply> {
        let segments: Vec<_> = path
            .split('/')
            .skip(1)
            .map(|part| percent_decode_str(part).decode_utf8_lossy())
            .collect();
        let mut repositories = self.world.repositories.iter();
        match segments
            .iter()
            .map(AsRef::as_ref)
            .collect::<Vec<&str>>()
            .as_slice()
        {
            ["repos", owner, name, rest @ ..] => {
                let name = format!("{owner}/{name}");
                if let Some(repository) = repositories
                    .clone()
                    .find(|found| found.full_name().eq_ignore_ascii_case(&name))
                {
                    return self.below_repository(repository, rest);
                }
                let moved = repositories.find(|found| found.former_names.contains(&name))?;
                let (_, rest) = self.request.target.split_once(&name)?;
                Some(with(
                    refusal(301, "Moved Permanently"),
                    format!("location: {}/repositories/{}{rest}", self.root, moved.id),
                ))
            }
            ["repositories", id, rest @ ..] => {
                self.below_repository(repositories.find(|found| found.id.to_string() == *id)?, rest)
            }
            ["orgs", login, rest @ ..] => self.below_organization(
                ORGANIZATIONS
                    .iter()
                    .position(|org| org.eq_ignore_ascii_case(login))?,
                rest,
            ),
            ["organizations", id, rest @ ..] => self.below_organization(id.parse().ok()?, rest),
            ["users", login] => Some(Reply::json(
                200,
                bodies::profile(self.world.users.iter().find(|user| user.login == *login)?),
            )),
            _ => None,
        }
    }

    fn below_organization(&self, id: usize, rest: &[&str]) -> Option<Reply> {
        let login = *ORGANIZATIONS.get(id)?;
        let path = format!("organizations/{id}/{}", rest.join("/"));
        let is_listed = |id: u64| !self.world.unlisted.contains(&id);
        let mut teams = self.world.teams.iter().filter(|_| id == 0);
        let mut members = self.world.users.iter().filter(|user| id == 0 && user.is_member);
        let people =
            |users: Vec<&User>| self.page(&path, &users, NO_CAP, |user| bodies::user(user.id, &user.login));
        Some(match rest {
            ["repos"] => {
                let mut own: Vec<_> = self
                    .world
                    .repositories
                    .iter()
                    .filter(|found| found.owner == login && is_listed(found.id))
                    .collect();
                if self.is("sort", "updated") {
                    own.sort_by_key(|repository| repository.updated);
                }
                if !self.is("direction", "asc") {
                    own.reverse();
                }
                self.page(&path, &own, NO_CAP, |repository| self.repository(repository))
            }
            ["teams"] => self.page(
                &path,
                &teams.filter(|team| is_listed(team.id)).collect::<Vec<_>>(),
                NO_CAP,
                |team| self.team(team),
            ),
            ["teams", slug] => Reply::json(200, self.team(teams.find(|team| team.slug == *slug)?)),
            ["teams", slug, "members"] => {
                let team = teams.find(|team| team.slug == *slug)?;
                people(members.filter(|user| team.members.contains(&user.id)).collect())
            }
            ["members"] => people(members.filter(|user| is_listed(user.id)).collect()),
            ["memberships", login] => {
                let user = members.find(|user| user.login == *login)?;
                Reply::json(
                    200,
                    json!({"state": "active", "role": "member", "user": bodies::user(user.id, &user.login)}),
                )
            }
            _ => return None,
        })
    }

    fn below_repository(&self, repository: &Repository, rest: &[&str]) -> Option<Reply> {
        let path = format!("repositories/{}/{}", repository.id, rest.join("/"));
        let [issues, comments, releases] = &repository.items;
        let is_off = |flag| repository.turned_off.contains(&flag);
        // Every third item is closed.
        let has_state = |item: &&Item| {
            self.is("state", "all") || self.is("state", "closed") == item.number.is_multiple_of(3)
        };
        Some(match rest {
            [] => {
                let mut body = self.repository(repository);
                body["subscribers_count"] = 1.into();
                body["temp_clone_token"] = format!("CLONE{}", self.world.gate.log.len()).into();
                Reply::json(200, body)
            }
            ["pulls"] if is_off("has_pull_requests") => return None,
            ["issues", ..] if is_off("has_issues") && is_off("has_pull_requests") => return None,
            ["issues"] => {
                let rank = self.rank(self.is("direction", "asc"));
                let mut issues = self.since(issues);
                // Issues are stored in this order, so a first page does not need the rest.
                let is_as_kept =
                    self.is("sort", "updated") && self.is("direction", "asc") && self.is("state", "all");
                if is_as_kept && self.request.query("page").is_none() && self.request.query("after").is_none()
                {
                    issues = &issues[..issues.len().min(101)];
                }
                let items = sorted(issues.iter().filter(has_state), &rank);
                self.page_by_cursor(&path, &items, rank, |item| self.issue(repository, item))
            }
            ["issues", "comments"] => {
                let rank = self.rank(self.request.query("sort").is_none() || self.is("direction", "asc"));
                self.page(
                    &path,
                    &sorted(self.since(comments).iter(), rank),
                    COMMENTS_CAP,
                    |item| bodies::comment(repository, item),
                )
            }
            ["pulls"] => {
                let is_rising = self.is("direction", "asc")
                    || (self.is("sort", "updated") && !self.is("direction", "desc"));
                let items = sorted(
                    issues
                        .iter()
                        .filter(|item| item.kind == Kind::Pull)
                        .filter(has_state),
                    self.rank(is_rising),
                );
                self.page(&path, &items, NO_CAP, |item| self.pull(repository, item))
            }
            ["releases"] => {
                // No order is promised.
                let items = sorted(releases.iter(), |item| (item.number as i64 % 7, item.created));
                self.page(&path, &items, RELEASES_CAP, |item| self.release(repository, item))
            }
            ["collaborators"] => self.page(&path, &repository.collaborators, NO_CAP, |(id, permission)| {
                self.collaborator(*id, permission)
            }),
            _ => return self.git(repository, &path, rest),
        })
    }

    pub(super) fn time(&self, name: &str) -> Option<i64> {
        Some(
            DateTime::parse_from_rfc3339(&self.request.query(name)?)
                .ok()?
                .timestamp(),
        )
    }

    pub(super) fn earliest(&self) -> i64 {
        match self.time("since") {
            None => i64::MIN,
            // At the epoch or before it, nothing is listed.
            Some(..=0) => i64::MAX,
            Some(since) => since + i64::from(self.world.is_since_exclusive),
        }
    }

    fn since<'a>(&self, items: &'a [Item]) -> &'a [Item] {
        let earliest = self.earliest();
        &items[items.partition_point(|item| item.updated < earliest)..]
    }

    fn rank(&self, is_rising: bool) -> impl Fn(&Item) -> (i64, i64) + use<> {
        let is_by_update = self.is("sort", "updated");
        let sign = if is_rising { 1 } else { -1 };
        move |item| {
            (
                sign * if is_by_update { item.updated } else { item.created },
                sign * item.number as i64,
            )
        }
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.request.query(name).is_some_and(|found| found == value)
    }

    fn collaborator(&self, id: u64, highest: &str) -> Value {
        let user = self
            .world
            .users
            .iter()
            .find(|user| user.id == id)
            .expect("a user of that id");
        let levels = ["pull", "triage", "push", "maintain", "admin"];
        let held = levels
            .iter()
            .position(|level| *level == highest)
            .expect("a permission");
        let mut body = bodies::user(id, &user.login);
        body["permissions"] = levels
            .iter()
            .enumerate()
            .map(|(index, level)| (*level, index <= held))
            .collect();
        body["role_name"] = ["read", "triage", "write", "maintain", "admin"][held].into();
        body
    }
}

fn sorted<'a>(items: impl Iterator<Item = &'a Item>, rank: impl Fn(&Item) -> (i64, i64)) -> Vec<&'a Item> {
    let mut items: Vec<_> = items.collect();
    items.sort_by_key(|item| rank(item));
    items
}

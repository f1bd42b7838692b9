//! The commits of one branch.
//!
//! A commit's dates do not say when it was pushed or merged, so a date cannot serve as the cursor. Instead
//! the state holds a head commit, and the time ranges in which that head's ancestors have been sent. When the
//! head moves, GitHub's comparison of the two heads gives the new commits. If it cannot, all commits are sent
//! again.

use std::ops::Range;

use chrono::{DateTime, Datelike, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_http::Client;
use tidemark_protocol::cursor::{Cursor, Ranges};
use tidemark_protocol::feed::{Reader, TimeRange};
use tidemark_protocol::json::text;
use tidemark_protocol::{Error, Failure, Result};

use crate::api::{self, FIRST_FILTER_YEAR, GitHubApi, format_time};
use crate::repositories::Repository;
use crate::source::GitHubState;

/// GitHub warns of "unexpected results" when filtering by other years.
const FILTERABLE_YEARS: Range<i32> = FIRST_FILTER_YEAR..2100;

/// GitHub's limit for the commits in one comparison.
const MAX_COMPARED_COMMITS: u64 = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BranchPosition {
    head: String,
    /// Ranges of committer dates, which is what GitHub filters on.
    delivered: Ranges,
    /// An interrupted listing of the head's ancestors: its time range, and the link to its next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    unfinished: Option<(TimeRange, String)>,
}

/// The commit counts of a comparison. `total_commits` may be capped at the number that GitHub lists.
#[derive(Deserialize)]
struct Counts {
    ahead_by: u64,
    total_commits: u64,
}

pub(crate) struct Branch<'a> {
    pub(crate) client: &'a Client<GitHubApi>,
    pub(crate) repository: &'a Repository,
    pub(crate) name: &'a str,
}

impl Branch<'_> {
    pub(crate) async fn read(&self, reader: &mut Reader<'_, GitHubState>) -> Result<()> {
        let request = api::resource(
            self.client,
            &self.repository.path(&format!("branches/{}", self.name)),
        );
        let Some(branch) = self.client.find::<Value>(&request).await? else {
            if self.name != self.repository.default_branch {
                return Err(Error::config(format!(
                    "there is no branch {}. Fix it in `branches`, or take it out.",
                    self.name
                )));
            }
            log::info!("{} has no commit yet.", self.repository.full_name());
            return Ok(());
        };
        let head = text(&branch["commit"]["sha"]);
        let window = reader.window().ranges();
        if let Some((span, link)) = self.position(reader).unfinished.clone()
            && span.ranges().minus(&window).is_empty()
            && let Err(error) = self.list(span, Some(link), reader).await
        {
            // Only a 4xx reply means that the link or its head is gone. Other errors keep the position.
            if error.failure() != Failure::Config {
                return Err(error);
            }
            log::warn!(
                "The unfinished read of {} starts again, so commits may repeat. {error}",
                self.repository.full_name()
            );
        }
        let saved = self.position(reader).clone();
        if saved.head != head {
            // New commits outside the window are not sent, so those times no longer count as delivered.
            let kept = saved.delivered.intersection(&window);
            let heads = format!("{}...{head}", saved.head);
            let is_compared = !kept.is_empty() && self.compare(&heads, &kept, reader).await?;
            let delivered = if is_compared { kept } else { Ranges::default() };
            *self.position(reader) = BranchPosition {
                head: head.to_owned(),
                delivered,
                unfinished: None,
            };
        }
        for span in TimeRange::all_in(&window.minus(&self.position(reader).delivered)) {
            self.list(span, None, reader).await?;
        }
        self.position(reader).unfinished = None;
        Ok(())
    }

    /// Sends the commits in the comparison `heads`, written `OLD...NEW`. Returns whether GitHub listed them
    /// all.
    async fn compare(
        &self,
        heads: &str,
        wanted: &Ranges,
        reader: &mut Reader<'_, GitHubState>,
    ) -> Result<bool> {
        let first = api::listing(self.client, &self.repository.path(&format!("compare/{heads}")))
            .items_at("/commits");
        let reply = self.client.call(&first).await?;
        let resend = |reason: &str| {
            let name = self.repository.full_name();
            log::warn!("{name} cannot compare {heads}, {reason}. Its commits are sent again.");
            Ok(false)
        };
        if matches!(reply.status.as_u16(), 404 | 422 | 500) {
            return resend("as after its history was rewritten");
        }
        let counts: Counts = self.client.parse(&reply)?;
        let expected = counts.ahead_by.max(counts.total_commits);
        if expected > MAX_COMPARED_COMMITS {
            return resend(&format!(
                "since {expected} commits are more than a comparison lists"
            ));
        }
        let mut page = self.client.parse_page(&reply, &first, None)?;
        let mut listed = 0;
        loop {
            listed += page.items.len() as u64;
            reader.send(self.records(page.items, wanted)).await?;
            let Some(link) = page.next else { break };
            page = self.client.page(first.clone(), Some(&link)).await?;
        }
        if listed < expected {
            return resend(&format!("since GitHub lists only {listed} of {expected} commits"));
        }
        Ok(true)
    }

    /// Sends the saved head's ancestors within `span`. The head is a fixed commit, so the pages cannot shift.
    async fn list(
        &self,
        span: TimeRange,
        mut link: Option<String>,
        reader: &mut Reader<'_, GitHubState>,
    ) -> Result<()> {
        let mut first = api::listing(self.client, &self.repository.path("commits"))
            .query("sha", &self.position(reader).head);
        let is_filterable = |time: &DateTime<Utc>| FILTERABLE_YEARS.contains(&time.year());
        if let Some(since) = span.start.filter(is_filterable).and_then(api::since) {
            first = first.query("since", &since);
        }
        if let Some(until) = span.end.filter(is_filterable) {
            first = first.query("until", &format_time(until));
        }
        loop {
            let page = self.client.page(first.clone(), link.as_deref()).await?;
            link = page.next;
            let position = self.position(reader);
            position.unfinished = link.clone().map(|link| (span, link));
            if link.is_none() {
                position.delivered = position.delivered.union(&span.ranges());
            }
            reader.send(self.records(page.items, &span.ranges())).await?;
            if link.is_none() {
                return Ok(());
            }
        }
    }

    fn records(&self, mut commits: Vec<Value>, wanted: &Ranges) -> Vec<Value> {
        let committed_at = |commit: &Value| {
            Cursor::Time(
                text(&commit["commit"]["committer"]["date"])
                    .parse()
                    .unwrap_or_default(),
            )
        };
        commits.retain(|commit| commit.is_object() && wanted.contains(Some(&committed_at(commit))));
        for commit in &mut commits {
            commit["created_at"] = commit["commit"]["author"]["date"].clone();
            commit["repository"] = self.repository.full_name().into();
            commit["branch"] = self.name.into();
        }
        commits
    }

    fn position<'a>(&self, reader: &'a mut Reader<'_, GitHubState>) -> &'a mut BranchPosition {
        reader
            .state
            .branches
            .entry(format!("{}/{}", self.repository.id, self.name))
            .or_default()
    }
}

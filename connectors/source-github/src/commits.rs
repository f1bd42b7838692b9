//! The commits of one branch.
//!
//! A commit's dates say nothing of when it was pushed or merged, so no date can be a bookmark. The state holds a head
//! and the times whose commits below it were sent. What a new head adds is found by comparing the two.

use std::ops::Range;

use chrono::{DateTime, Datelike, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidemark_http::Client;
use tidemark_protocol::cursor::{Cursor, Ranges};
use tidemark_protocol::feed::{Reader, TimeRange};
use tidemark_protocol::{Error, Failure, Result};

use crate::api::{self, FIRST_FILTER_YEAR, Hub, spelled, text};
use crate::repositories::Repository;
use crate::source::State;

/// Those that Git can filter by. GitHub warns of "unexpected results" for others.
const YEARS: Range<i32> = FIRST_FILTER_YEAR..2100;

/// The most commits that a comparison lists.
const MOST_COMPARED: u64 = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Position {
    head: String,
    /// By committer's date, which is what GitHub filters on.
    delivered: Ranges,
    /// A listing below the head that has yet to end, and the link to its next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    unfinished: Option<(TimeRange, String)>,
}

/// The counts in a comparison. `total_commits` may stop at the most that it lists.
#[derive(Deserialize)]
struct Counts {
    ahead_by: u64,
    total_commits: u64,
}

pub(crate) struct Branch<'a> {
    pub(crate) client: &'a Client<Hub>,
    pub(crate) repository: &'a Repository,
    pub(crate) name: &'a str,
}

impl Branch<'_> {
    pub(crate) async fn read(&self, reader: &mut Reader<'_, State>) -> Result<()> {
        let request = api::resource(
            self.client,
            &self.repository.path(&format!("branches/{}", self.name)),
        );
        let Some(branch) = self.client.find::<Value>(&request).await? else {
            if self.name != self.repository.default_branch {
                return Err(Error::config(format!(
                    "there is no branch {}. Correct it in `branches`, or take it out.",
                    self.name
                )));
            }
            log::info!("{} has no commit yet.", self.repository.full_name());
            return Ok(());
        };
        let (head, window) = (text(&branch["commit"]["sha"]), reader.window().ranges());
        if let Some((span, link)) = self.position(reader).unfinished.clone()
            && span.ranges().minus(&window).is_empty()
            && let Err(error) = self.list(span, Some(link), reader).await
        {
            // Only a refusal says that the link or its head is gone.
            if error.failure() != Failure::Config {
                return Err(error);
            }
            log::warn!(
                "The unfinished read of {} starts again, so commits may repeat. {error}",
                self.repository.full_name()
            );
        }
        let Position {
            head: earlier,
            delivered,
            ..
        } = self.position(reader).clone();
        if earlier != head {
            // The new commits outside the window are not sent, so those times no longer count as delivered.
            let kept = delivered.intersection(&window);
            let is_compared = !kept.is_empty()
                && self
                    .compare(&format!("{earlier}...{head}"), &kept, reader)
                    .await?;
            let delivered = if is_compared { kept } else { Ranges::default() };
            *self.position(reader) = Position {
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

    /// Sends the commits that only the second of two heads has, and says whether GitHub could name them all.
    async fn compare(&self, heads: &str, wanted: &Ranges, reader: &mut Reader<'_, State>) -> Result<bool> {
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
        let Counts {
            ahead_by,
            total_commits,
        } = self.client.parse(&reply)?;
        let expected = ahead_by.max(total_commits);
        if expected > MOST_COMPARED {
            return resend(&format!(
                "since {expected} commits are more than a comparison lists"
            ));
        }
        let (mut page, mut listed) = (self.client.page_in(&reply, &first, None)?, 0);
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

    /// Sends the commits of a span below the saved head, whose pages never shift.
    async fn list(
        &self,
        span: TimeRange,
        mut link: Option<String>,
        reader: &mut Reader<'_, State>,
    ) -> Result<()> {
        let mut first = api::listing(self.client, &self.repository.path("commits"))
            .query("sha", &self.position(reader).head);
        let is_valid = |time: &DateTime<Utc>| YEARS.contains(&time.year());
        if let Some(since) = span.start.filter(is_valid).and_then(api::since) {
            first = first.query("since", &since);
        }
        if let Some(until) = span.end.filter(is_valid) {
            first = first.query("until", &spelled(until));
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
        let time = |commit: &Value| {
            Cursor::Time(
                text(&commit["commit"]["committer"]["date"])
                    .parse()
                    .unwrap_or_default(),
            )
        };
        commits.retain(|commit| commit.is_object() && wanted.contains(Some(&time(commit))));
        for commit in &mut commits {
            commit["created_at"] = commit["commit"]["author"]["date"].clone();
            (commit["repository"], commit["branch"]) = (self.repository.full_name().into(), self.name.into());
        }
        commits
    }

    fn position<'a>(&self, reader: &'a mut Reader<'_, State>) -> &'a mut Position {
        reader
            .state
            .branches
            .entry(format!("{}/{}", self.repository.id, self.name))
            .or_default()
    }
}

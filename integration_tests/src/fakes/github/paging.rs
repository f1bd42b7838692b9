//! Pages and their `Link` headers.

use serde_json::Value;

use super::gate::{refusal, with};
use super::routes::Call;
use super::world::Item;
use crate::fakes::http::Reply;

/// How many items a listing's page numbers reach, and the error message for a page beyond them.
pub(super) type Cap = (usize, &'static str);

pub(super) const NO_CAP: Cap = (usize::MAX, "");
pub(super) const COMMENTS_CAP: Cap = (
    30_000,
    "In order to keep the API fast for everyone, pagination is limited for this resource.",
);
pub(super) const RELEASES_CAP: Cap = (1_000, "Only the first 1000 results are available.");
const ISSUES_CAP: Cap = (
    1_000,
    "Pagination with the page parameter is not supported for large datasets, please use cursor based pagination (after/before)",
);

impl Call<'_> {
    /// A page by number, so items shift when an earlier item moves or is deleted. Links lead to `path`, which
    /// has ids instead of names.
    pub(super) fn page<T>(&self, path: &str, items: &[T], cap: Cap, body: impl Fn(&T) -> Value) -> Reply {
        let size = self.page_size();
        let number = self.number("page").unwrap_or(1).max(1);
        if (number - 1) * size >= cap.0 {
            return refusal(422, cap.1);
        }
        let last = items.len().div_ceil(size);
        let relations = [
            ("prev", number - 1, number > 1),
            (
                "next",
                number + 1,
                number < last && self.world.dead_end != Some(number),
            ),
            (
                "last",
                last,
                number < last && (self.world.dead_end != Some(number) || number == 1),
            ),
            ("first", 1, number > 1),
        ];
        let links = relations.iter().filter(|(.., is_there)| *is_there);
        let links: Vec<_> = links
            .map(|(relation, page, _)| self.link(path, &format!("page={page}"), relation))
            .collect();
        let reply = Reply::json(
            200,
            items
                .iter()
                .skip((number - 1) * size)
                .take(size)
                .map(body)
                .collect(),
        );
        if links.is_empty() {
            reply
        } else {
            with(reply, format!("link: {}", links.join(", ")))
        }
    }

    /// A page of issues, whose link has a cursor and no `last`. `items` must be sorted by `rank`.
    pub(super) fn page_by_cursor(
        &self,
        path: &str,
        items: &[&Item],
        rank: impl Fn(&Item) -> (i64, i64),
        body: impl Fn(&Item) -> Value,
    ) -> Reply {
        let size = self.page_size();
        let number = self.number("page").unwrap_or(1).max(1);
        let after = self.request.query("after").and_then(|text| {
            let (time, number) = text.split_once('_')?;
            time.parse().ok().zip(number.parse().ok())
        });
        let start = after.map_or((number - 1) * size, |after| {
            items.partition_point(|item| rank(item) <= after)
        });
        if after.is_none() && start >= ISSUES_CAP.0 {
            return refusal(422, ISSUES_CAP.1);
        }
        let reply = Reply::json(
            200,
            items
                .iter()
                .skip(start)
                .take(size)
                .map(|item| body(item))
                .collect(),
        );
        if items.len() <= start + size {
            return reply;
        }
        let (time, last) = rank(items[start + size - 1]);
        with(
            reply,
            format!(
                "link: {}",
                self.link(path, &format!("page={}&after={time}_{last}", number + 1), "next")
            ),
        )
    }

    fn page_size(&self) -> usize {
        self.number("per_page").unwrap_or(30).clamp(1, 100)
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.request.query(name)?.parse().ok()
    }

    fn link(&self, path: &str, position: &str, relation: &str) -> String {
        let query = self
            .request
            .target
            .split_once('?')
            .into_iter()
            .flat_map(|(_, query)| query.split('&'));
        let kept = query.filter(|pair| !pair.starts_with("page=") && !pair.starts_with("after="));
        format!(
            "<{}/{path}?{}>; rel=\"{relation}\"",
            self.root,
            kept.chain([position]).collect::<Vec<_>>().join("&")
        )
    }
}

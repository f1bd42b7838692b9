//! The fake's replies. The fake refuses parameters that it does not model, which the service might ignore.
//!
//! Documents are formatted as text, because building JSON values would make a large site slow.

use std::fmt::Write;

use serde_json::{Value, json};

use super::{AUTHORIZATION, Document, Site, minute};
use crate::fakes::http::{Reply, Request};

const BASE: &str = "https://acme.example/wiki";
const MAX_ITEMS: usize = 250;
const MAX_SPACE_IDS: usize = 100;
const MAX_INLINE_LABELS: usize = 50;

type Outcome<T = Reply> = Result<T, Reply>;
/// An item's edit time and id. A cursor is the sort key of the last item of the previous page.
type SortKey = (u64, u64);

pub(super) fn answer(site: &mut Site, request: &Request) -> Reply {
    site.targets.push(request.target.clone());
    if let Some(index) = site
        .planned
        .iter()
        .position(|(text, _)| request.target.contains(text))
    {
        site.planned.remove(index).1(site);
    }
    if let Some((status, header)) = site.refusal.take() {
        return Reply {
            status,
            header: Some(header),
            body: String::new(),
        };
    }
    let path = request.path().strip_prefix(site.gateway).unwrap_or_default();
    let is_known = request.header("authorization") == Some(AUTHORIZATION) && !site.is_token_revoked;
    if path == "/wiki/rest/api/user/current" {
        return match (is_known, site.is_public) {
            (true, _) => Reply::json(200, json!({"type": "known", "accountId": "ada"})),
            (_, true) => Reply::json(200, json!({"type": "anonymous"})),
            _ => Reply::json(
                403,
                json!({"statusCode": 403, "message": "Current user not permitted to use Confluence"}),
            ),
        };
    }
    let outcome = match path.strip_prefix("/wiki/api/v2/") {
        Some(route) if is_known => Call { site, request, route }.answer(),
        Some(route) if site.is_public => {
            let site = &Site::default();
            Call { site, request, route }.answer()
        }
        _ => Err(not_found("Not Found")),
    };
    outcome.unwrap_or_else(|refusal| refusal)
}

struct Call<'a> {
    site: &'a Site,
    request: &'a Request,
    route: &'a str,
}

impl Call<'_> {
    fn answer(&self) -> Outcome {
        match *self.route.split('/').collect::<Vec<_>>() {
            ["spaces"] => self.spaces(),
            [kind @ ("pages" | "blogposts")] => self.documents(kind == "blogposts"),
            [kind @ ("pages" | "blogposts"), id] => self.document(self.find(kind, id)?),
            [kind @ ("pages" | "blogposts"), id, "labels"] => {
                self.allow(&["limit", "cursor"])?;
                self.page_by_id(labels(self.find(kind, id)?.1))
            }
            _ => Err(not_found("Not Found")),
        }
    }

    fn spaces(&self) -> Outcome {
        self.allow(&["limit", "cursor", "keys", "description-format", "include-icon"])?;
        let keys = self.list::<String>("keys", MAX_ITEMS)?;
        let spaces = self.site.spaces.iter().filter(|space| {
            let alias = space.alias.as_ref().filter(|_| self.site.filters_by_alias);
            keys.as_ref()
                .is_none_or(|keys| keys.iter().any(|key| *key == space.key || Some(key) == alias))
        });
        self.page_by_id(spaces.map(|space| {
            let plain =
                json!({"plain": {"representation": "plain", "value": format!("About {}", space.key)}});
            let icon = json!({"path": "/images/logo/default-space-logo.svg", "apiDownloadLink": ""});
            let item = json!({
                "id": space.id.to_string(), "key": space.key, "name": space.name, "type": "global",
                "status": space.status,
                "authorId": "ada", "spaceOwnerId": "ada", "currentActiveAlias": space.alias.as_ref().unwrap_or(&space.key),
                "createdAt": minute(0), "homepageId": "1",
                "description": self.has("description-format", "plain").then_some(plain),
                "icon": self.has("include-icon", "true").then_some(icon),
                "_links": {"webui": format!("/spaces/{}", space.key)},
            });
            (space.id, item)
        }))
    }

    fn documents(&self, are_blog_posts: bool) -> Outcome {
        self.allow(&["limit", "cursor", "id", "space-id", "sort", "body-format"])?;
        let ids = self.list("id", MAX_ITEMS)?;
        let spaces = self.list("space-id", MAX_SPACE_IDS)?;
        let site = self.site;
        let cursor = self.cursor()?;
        let keys: Box<dyn Iterator<Item = SortKey>> = match self.request.query("sort").as_deref() {
            None | Some("id") => Box::new(
                site.documents
                    .range(cursor.map_or(0, |(_, id)| id + 1)..)
                    .map(|(id, _)| (0, *id)),
            ),
            Some("-modified-date") => Box::new(
                site.by_edit
                    .range(..cursor.unwrap_or((u64::MAX, 0)))
                    .rev()
                    .copied(),
            ),
            Some(_) => return Err(invalid("sort")),
        };
        let admits = |filter: &Option<Vec<u64>>, id: u64| filter.as_ref().is_none_or(|ids| ids.contains(&id));
        let has_body = self.has("body-format", "storage");
        self.page(keys.filter_map(|key @ (_, id)| {
            let document = &site.documents[&id];
            let is_shown = document.is_blog_post == are_blog_posts
                && document.is_listed
                && matches!(document.status, "current" | "archived")
                && admits(&ids, id)
                && admits(&spaces, document.space);
            is_shown.then(|| (key, format!("{{{}}}", fields(id, document, has_body))))
        }))
    }

    /// Also finds a document that is in the trash.
    fn document(&self, (id, document): (u64, &Document)) -> Outcome {
        self.allow(&["body-format", "include-labels"])?;
        let mut fields = fields(id, document, self.has("body-format", "storage"));
        if self.has("include-labels", "true") {
            let first: Vec<_> = labels(document)
                .take(MAX_INLINE_LABELS)
                .map(|(_, label)| label.to_string())
                .collect();
            let first = first.join(",");
            let has_more = document.labels.len() > MAX_INLINE_LABELS;
            let _ = write!(
                fields,
                r#","labels":{{"results":[{first}],"meta":{{"hasMore":{has_more}}},"_links":{{}}}}"#
            );
        }
        Ok(Reply {
            status: 200,
            header: None,
            body: format!("{{{fields}}}"),
        })
    }

    fn find(&self, kind: &str, id: &str) -> Outcome<(u64, &Document)> {
        let id = id.parse().map_err(|_| invalid("id"))?;
        let found = self
            .site
            .documents
            .get(&id)
            .filter(|document| document.is_blog_post == (kind == "blogposts"));
        let missing = || {
            not_found(&format!(
                "Cannot find a {} with id [{id}]",
                kind.trim_end_matches('s')
            ))
        };
        Ok((id, found.ok_or_else(missing)?))
    }

    /// A page of items in the order of their ids.
    fn page_by_id(&self, items: impl Iterator<Item = (u64, Value)>) -> Outcome {
        let cursor = self.cursor()?;
        self.page(
            items
                .map(|(id, item)| ((0, id), item.to_string()))
                .filter(|(key, _)| Some(*key) > cursor),
        )
    }

    /// The first page of the items after the cursor.
    fn page(&self, mut items: impl Iterator<Item = (SortKey, String)>) -> Outcome {
        let limit = self
            .request
            .query("limit")
            .map_or(Some(25), |limit| limit.parse().ok());
        let limit = limit
            .filter(|limit| (1..=MAX_ITEMS).contains(limit))
            .ok_or_else(|| invalid("limit"))?;
        let (keys, results): (Vec<_>, Vec<_>) = items
            .by_ref()
            .take(self.site.page_size.unwrap_or(limit).min(limit))
            .unzip();
        let mut links = json!({"base": BASE});
        let mut header = format!(r#"Link: <{BASE}>; rel="base""#);
        if let Some((time, id)) = keys.last()
            && items.next().is_some()
        {
            let kept: String = self
                .parameters()
                .filter(|pair| !pair.starts_with("cursor="))
                .map(|pair| format!("{pair}&"))
                .collect();
            // A real cursor is base64, and its `+` and `=` are not escaped.
            let next = format!(
                "{}/wiki/api/v2/{}?{kept}cursor={time}+{id}=",
                self.site.link_origin, self.route
            );
            let _ = write!(header, r#", <{next}>; rel="next""#);
            if !self.site.omits_next_in_body {
                links["next"] = next.into();
            }
        }
        let body = format!(r#"{{"results":[{}],"_links":{links}}}"#, results.join(","));
        Ok(Reply {
            status: 200,
            header: Some(header),
            body,
        })
    }

    fn cursor(&self) -> Outcome<Option<SortKey>> {
        let parse = |cursor: &str| {
            let (time, id) = cursor.strip_suffix('=')?.split_once('+')?;
            time.parse().ok().zip(id.parse().ok())
        };
        self.request
            .query("cursor")
            .map(|cursor| parse(&cursor).ok_or_else(|| invalid("cursor")))
            .transpose()
    }

    fn list<T: std::str::FromStr>(&self, name: &str, max: usize) -> Outcome<Option<Vec<T>>> {
        let Some(text) = self.request.query(name) else {
            return Ok(None);
        };
        let items: Option<Vec<_>> = text.split(',').map(|item| item.parse().ok()).collect();
        items
            .filter(|items| items.len() <= max)
            .map(Some)
            .ok_or_else(|| invalid(name))
    }

    fn has(&self, name: &str, value: &str) -> bool {
        self.request.query(name).is_some_and(|given| given == value)
    }

    fn allow(&self, known: &[&str]) -> Outcome<()> {
        let mut names = self.parameters().filter_map(|pair| pair.split('=').next());
        match names.find(|name| !known.contains(name)) {
            Some(unknown) => Err(invalid(unknown)),
            None => Ok(()),
        }
    }

    fn parameters(&self) -> impl Iterator<Item = &str> {
        self.request.target.split(['?', '&']).skip(1)
    }
}

/// A document as JSON, without the outer braces. Rust and JSON quote the tests' plain texts the same way.
fn fields(id: u64, document: &Document, has_body: bool) -> String {
    let Document {
        space,
        title,
        status,
        position,
        version,
        body,
        ..
    } = document;
    let created = minute(0);
    let edited = minute(document.edited);
    let body = if has_body {
        format!(r#""storage":{{"representation":"storage","value":{body:?}}}"#)
    } else {
        String::new()
    };
    let parent = document
        .parent
        .map_or(r#""parentType":null,"parentId":null"#.into(), |(kind, id)| {
            format!(r#""parentType":"{kind}","parentId":"{id}""#)
        });
    let of_page = if document.is_blog_post {
        String::new()
    } else {
        format!(r#"{parent},"position":{position},"ownerId":"grace","lastOwnerId":null,"#)
    };
    format!(
        r#""id":"{id}","status":"{status}","title":{title:?},"spaceId":"{space}",{of_page}"authorId":"ada",
        "createdAt":"{created}","body":{{{body}}},
        "version":{{"number":{version},"createdAt":"{edited}","message":"","minorEdit":false,"authorId":"grace"}},
        "_links":{{"webui":"/pages/{id}","editui":"/pages/resumedraft.action?draftId={id}","tinyui":"/x/{id}"}}"#
    )
}

fn labels(document: &Document) -> impl Iterator<Item = (u64, Value)> {
    (1_u64..).zip(&document.labels).map(|(id, name)| {
        (
            id,
            json!({"id": id.to_string(), "name": name, "prefix": "global"}),
        )
    })
}

fn not_found(title: &str) -> Reply {
    error(404, "NOT_FOUND", title)
}

fn invalid(parameter: &str) -> Reply {
    error(
        400,
        "INVALID_REQUEST_PARAMETER",
        &format!("Provided value for '{parameter}' is not valid"),
    )
}

fn error(status: u16, code: &str, title: &str) -> Reply {
    Reply::json(
        status,
        json!({"errors": [{"status": status, "code": code, "title": title, "detail": null}]}),
    )
}

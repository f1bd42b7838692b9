//! Items as the API encodes them since version 2026-03-11.
//!
//! Pages are formatted as text, because this crate is not optimised and a test lists 100,000 pages.

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value, json};

use super::workspace::Item;
use super::{AUTHOR, Id, Kind, WORKSPACE, Workspace, references};

impl Workspace {
    /// Without `has_properties`, a page has only its title.
    pub(super) fn object(&self, id: Id, item: &Item, has_properties: bool) -> String {
        let text = rich_text(&item.text);
        let author = format!(r#"{{"object":"user","id":"{AUTHOR}"}}"#);
        let authors = format!(r#""created_by":{author},"last_edited_by":{author}"#);
        let cover = if item.has_cover { self.file() } else { Value::Null };
        let common = format!(
            r#""in_trash":{},"icon":null,"cover":{cover},"url":"https://www.notion.so/{id}","public_url":null"#,
            item.in_trash
        );
        let title_fields = || {
            format!(
                r#""title":{text},"description":{},"is_inline":false"#,
                rich_text("To do")
            )
        };
        let (object, fields) = match item.kind {
            Kind::Page => {
                let done = r#""Done":{"id":"d","type":"checkbox","checkbox":false},"#;
                let done = if has_properties {
                    references::inline(&item.references) + done
                } else {
                    String::new()
                };
                let properties =
                    format!(r#"{{{done}"Name":{{"id":"title","type":"title","title":{text}}}}}"#);
                let flags = format!(r#""is_archived":{},"is_locked":false"#, item.is_archived);
                (
                    "page",
                    format!(r#"{authors},{common},{flags},"properties":{properties}"#),
                )
            }
            Kind::Database => {
                let reference = |id: Id| json!({"id": id.to_string(), "name": self.items[id.0].text});
                let sources = self.inside(id, |kind| kind == Kind::DataSource);
                let sources: Value = sources.into_iter().map(reference).collect();
                (
                    "database",
                    format!(
                        r#"{},{common},"is_locked":false,"data_sources":{sources}"#,
                        title_fields()
                    ),
                )
            }
            Kind::DataSource => {
                let column = |(name, kind): (&str, &str)| {
                    (
                        name.to_owned(),
                        json!({"id": name, "name": name, "description": null, "type": kind, kind: {}}),
                    )
                };
                let columns = item
                    .columns
                    .iter()
                    .map(|name| (*name, "checkbox"))
                    .chain([("Name", "title")]);
                let columns: Value = columns.map(column).collect();
                let outer = self.parent(item.parent.and_then(|database| self.items[database.0].parent));
                let own = format!(r#""database_parent":{outer},"properties":{columns}"#);
                (
                    "data_source",
                    format!("{authors},{},{common},{own}", title_fields()),
                )
            }
            Kind::Block(kind) => {
                let content = match kind {
                    "image" => self.file().to_string(),
                    "child_page" | "child_database" => json!({"title": item.text}).to_string(),
                    "unsupported" => json!({"block_type": item.text}).to_string(),
                    _ => format!(r#"{{"rich_text":{text},"color":"default"}}"#),
                };
                let flags = format!(
                    r#""has_children":{},"in_trash":false"#,
                    self.children.contains_key(&id)
                );
                (
                    "block",
                    format!(r#"{authors},{flags},"type":"{kind}","{kind}":{content}"#),
                )
            }
            Kind::Comment => {
                let name = r#""display_name":{"type":"user","resolved_name":"Ada"}"#;
                (
                    "comment",
                    format!(r#""created_by":{author},"discussion_id":"{id}","rich_text":{text},{name}"#),
                )
            }
        };
        format!(
            r#"{{"object":"{object}","id":"{id}","created_time":"{}","last_edited_time":"{}","parent":{},{fields}}}"#,
            timestamp(item.created),
            timestamp(item.edited),
            self.parent(item.parent),
        )
    }

    /// An item as a child of a page or a block. A child page or database is a block with the same id.
    pub(super) fn block(&self, id: Id) -> String {
        let item = &self.items[id.0];
        let kind = match item.kind {
            Kind::Page => Kind::Block("child_page"),
            Kind::Database => Kind::Block("child_database"),
            kind => kind,
        };
        self.object(id, &Item { kind, ..item.clone() }, true)
    }

    fn parent(&self, parent: Option<Id>) -> String {
        let Some(id) = parent else {
            return r#"{"type":"workspace","workspace":true}"#.to_owned();
        };
        let item = &self.items[id.0];
        let (key, more) = match item.kind {
            Kind::Page => ("page_id", String::new()),
            Kind::Database => ("database_id", String::new()),
            Kind::DataSource => (
                "data_source_id",
                format!(r#","database_id":"{}""#, item.parent.expect("a database")),
            ),
            Kind::Block(_) | Kind::Comment => ("block_id", String::new()),
        };
        format!(r#"{{"type":"{key}","{key}":"{id}"{more}}}"#)
    }

    /// A file whose URL has a new signature in each reply.
    fn file(&self) -> Value {
        let url = format!(
            "https://files.example/a.png?X-Amz-Signature={}",
            self.traffic.total
        );
        json!({"type": "file", "file": {"url": url, "expiry_time": timestamp(self.now)}})
    }
}

/// The bot is number 0.
pub(super) fn user(number: usize) -> String {
    let id = if number == 1 {
        AUTHOR.to_owned()
    } else {
        format!("cccccccc-0000-4000-8000-{number:012}")
    };
    let (kind, details) = match number {
        0 => {
            let owner = json!({"type": "workspace", "workspace": true});
            (
                "bot",
                json!({"owner": owner, "workspace_id": WORKSPACE, "workspace_name": "Acme"}),
            )
        }
        _ => ("person", json!({"email": format!("user{number}@example.com")})),
    };
    let name = (number < 2).then_some("Ada");
    json!({"object": "user", "id": id, "name": name, "avatar_url": null, "type": kind, kind: details})
        .to_string()
}

/// Notion sends a text in pieces. The fake splits a text at the first space.
fn rich_text(text: &str) -> String {
    let piece = |text: &str| {
        let text = Value::from(text);
        format!(
            r#"{{"type":"text","text":{{"content":{text},"link":null}},"plain_text":{text},"href":null}}"#
        )
    };
    match text.find(' ') {
        Some(space) => format!("[{},{}]", piece(&text[..space]), piece(&text[space..])),
        None if text.is_empty() => "[]".to_owned(),
        None => format!("[{}]", piece(text)),
    }
}

fn timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

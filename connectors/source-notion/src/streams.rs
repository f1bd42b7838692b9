//! Pages, databases, blocks, comments and users.
//!
//! Search shows an edit late, and times are cut to the minute. So the last `INDEX_LAG` is listed again in each run,
//! and a page's blocks and long properties are fetched again until its time is `BLUR` old. Comments are compared by
//! their content.

use chrono::TimeDelta;
use serde_json::{Value, json};
use tidemark_http::Client;
use tidemark_protocol::feed::Kind::{Boolean, List, Object as Map, Text, Time};
use tidemark_protocol::feed::{self, Ask, Feed, Order, Page, Schema, State, TimeRange, Traits};
use tidemark_protocol::{Result, StreamWriter};

use crate::api::{self, CONCURRENCY, Integration, Object, text};
use crate::listing::Listing;
use crate::source::Notion;
use crate::{blocks, properties};

pub(crate) const ALL: [&Schema; 5] = [&PAGES, &DATABASES, &BLOCKS, &COMMENTS, &USERS];

/// `last_edited_time` is cut to the minute, so for this long after it another edit may leave it as it is.
pub(crate) const BLUR: TimeDelta = TimeDelta::minutes(2);

/// How far the search index is expected to lag.
const INDEX_LAG: TimeDelta = TimeDelta::hours(1);

const TIMES: (feed::Kind, &str) = (Time, "created_time last_edited_time");

const PAGES: Schema = Schema {
    name: "pages",
    key: "id",
    cursor: Some("last_edited_time"),
    fields: &[
        (Text, "object id url public_url"),
        TIMES,
        (Map, "created_by last_edited_by icon cover parent"),
        (Boolean, "archived in_trash is_archived is_locked"),
        (List, "properties"),
    ],
};

const DATABASES: Schema = Schema {
    name: "databases",
    fields: &[
        (Text, "object id url public_url"),
        TIMES,
        (Map, "created_by last_edited_by icon cover parent database_parent"),
        (Boolean, "archived in_trash is_inline"),
        (List, "title description properties"),
    ],
    ..PAGES
};

const BLOCKS: Schema = Schema {
    name: "blocks",
    fields: &[
        (Text, "object id type"),
        TIMES,
        (Boolean, "archived in_trash has_children"),
        (
            Map,
            "parent created_by last_edited_by audio bookmark breadcrumb bulleted_list_item callout child_database child_page
             code column column_list divider embed equation file heading_1 heading_2 heading_3 heading_4 image link_preview
             link_to_page meeting_notes numbered_list_item paragraph pdf quote synced_block tab table table_of_contents
             table_row template to_do toggle unsupported video",
        ),
    ],
    ..PAGES
};

const COMMENTS: Schema = Schema {
    name: "comments",
    fields: &[
        (Text, "object id discussion_id"),
        (Time, "created_time last_edited_time page_last_edited_time"),
        (Map, "parent created_by display_name"),
        (List, "rich_text attachments"),
    ],
    ..PAGES
};

const USERS: Schema = Schema {
    name: "users",
    key: "id",
    cursor: None,
    fields: &[(Text, "object id name avatar_url type"), (Map, "person bot")],
};

pub(crate) async fn read(source: &Notion, stream: &mut StreamWriter<State>) -> Result<()> {
    let schema = Schema::find(&ALL, stream.id())?;
    let client = &source.client;
    let search = |object, wants_blocks| Search {
        client,
        listing: Listing::new(source, object),
        object,
        wants_blocks,
    };
    match schema.name {
        "users" => feed::read(stream, schema, &Users(client)).await,
        "comments" => {
            feed::read(
                stream,
                schema,
                &Comments {
                    client,
                    pages: Listing::new(source, Object::Page),
                },
            )
            .await
        }
        "databases" => feed::read(stream, schema, &search(Object::DataSource, false)).await,
        name => feed::read(stream, schema, &search(Object::Page, name == BLOCKS.name)).await,
    }
}

struct Search<'a> {
    client: &'a Client<Integration>,
    listing: Listing<'a>,
    object: Object,
    wants_blocks: bool,
}

impl Feed for Search<'_> {
    fn traits(&self) -> Traits {
        let mut traits = Traits::sorted(Order::NewestFirst);
        (traits.lag, traits.concurrency) = (Some(INDEX_LAG), CONCURRENCY);
        (traits.has_children, traits.blur) = (self.wants_blocks, BLUR);
        traits
    }

    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        self.listing.page(ask.span, ask.token).await
    }

    async fn records(&self, item: Value) -> Result<Vec<Value>> {
        let records = match self.object {
            _ if self.wants_blocks => blocks::descendants(self.client, text(&item["id"])).await?,
            Object::Page => Vec::from_iter(properties::complete(self.client, item).await?),
            Object::Database | Object::DataSource | Object::Block => vec![item],
        };
        Ok(records.into_iter().map(as_airbyte).collect())
    }

    fn steady(item: &mut Value) {
        unsign(item);
    }
}

/// A comment leaves its page's time as it is, so every page is asked for its comments.
struct Comments<'a> {
    client: &'a Client<Integration>,
    pages: Listing<'a>,
}

impl Comments<'_> {
    async fn on(&self, page: Value) -> Result<Vec<Value>> {
        let id = text(&page["id"]);
        let mut comments = api::parts(
            self.client,
            api::listing(self.client, &["comments"]).query("block_id", id),
            id,
        )
        .await?;
        comments.retain(Value::is_object);
        comments
            .iter_mut()
            .for_each(|comment| comment["page_last_edited_time"] = page["last_edited_time"].clone());
        Ok(comments)
    }
}

impl Feed for Comments<'_> {
    fn traits(&self) -> Traits {
        Traits::by_content()
    }

    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut page = self.pages.page(TimeRange::default(), ask.token).await?;
        page.items = api::each(page.items.drain(..).map(|page| self.on(page)).collect()).await?;
        Ok(page)
    }

    fn steady(comment: &mut Value) {
        comment["page_last_edited_time"].take();
        unsign(comment);
    }
}

struct Users<'a>(&'a Client<Integration>);

impl Feed for Users<'_> {
    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        self.0.page(api::listing(self.0, &["users"]), ask.token).await
    }

    async fn records(&self, mut user: Value) -> Result<Vec<Value>> {
        // Airbyte gives a bot's owner one field, whatever its type.
        if let Some(Value::Object(owner)) = user.pointer_mut("/bot/owner")
            && let Some(details) = owner
                .get("type")
                .map(|kind| text(kind).to_owned())
                .and_then(|kind| owner.shift_remove(&kind))
        {
            owner.insert("info".to_owned(), details);
        }
        Ok(vec![user])
    }
}

/// Airbyte has properties as a list, and the trash under its old name.
fn as_airbyte(mut record: Value) -> Value {
    if let Some(fields) = record.as_object_mut() {
        fields.insert(
            "archived".to_owned(),
            fields.get("in_trash").cloned().unwrap_or_default(),
        );
        if let Some(properties) = fields.get_mut("properties")
            && let Value::Object(by_name) = properties.take()
        {
            *properties = by_name
                .into_iter()
                .map(|(name, value)| json!({"name": name, "value": value}))
                .collect();
        }
    }
    record
}

/// A file's address is signed anew for each reply.
pub(crate) fn unsign(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(unsign),
        Value::Object(fields) => {
            if fields.shift_remove("expiry_time").is_some()
                && let Some(Value::String(address)) = fields.get_mut("url")
            {
                address.truncate(address.find('?').unwrap_or(address.len()));
            }
            fields.values_mut().for_each(unsign);
        }
        _ => {}
    }
}

//! The streams of pages, databases, blocks, comments and users.
//!
//! Search shows an edit late, so each run lists the last `INDEX_LAG` again. Edit times are truncated to the
//! minute, so a page's blocks and long properties are fetched again until its edit time is `SETTLE_TIME` old.
//! Comments are compared by content.

use chrono::TimeDelta;
use serde_json::{Value, json};
use tidemark_http::Client;
use tidemark_protocol::feed::Kind::{Boolean, List, Object as Map, Text, Time};
use tidemark_protocol::feed::{self, Ask, Feed, Order, Page, Schema, State, TimeRange, Traits};
use tidemark_protocol::json::text;
use tidemark_protocol::{Result, StreamWriter};

use crate::api::{self, CONCURRENCY, NotionApi, Object};
use crate::listing::Listing;
use crate::source::Notion;
use crate::{blocks, properties};

pub(crate) const ALL: [&Schema; 5] = [&PAGES, &DATABASES, &BLOCKS, &COMMENTS, &USERS];

/// `last_edited_time` is truncated to the minute, so for this long another edit may not change it.
pub(crate) const SETTLE_TIME: TimeDelta = TimeDelta::minutes(2);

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
    let search = |object, wants_blocks| SearchFeed {
        client,
        listing: Listing::new(source, object),
        object,
        wants_blocks,
    };
    match schema.name {
        "users" => feed::read(stream, schema, &Users(client)).await,
        "comments" => {
            let pages = Listing::new(source, Object::Page);
            feed::read(stream, schema, &Comments { client, pages }).await
        }
        "databases" => feed::read(stream, schema, &search(Object::DataSource, false)).await,
        name => feed::read(stream, schema, &search(Object::Page, name == BLOCKS.name)).await,
    }
}

struct SearchFeed<'a> {
    client: &'a Client<NotionApi>,
    listing: Listing<'a>,
    object: Object,
    wants_blocks: bool,
}

impl Feed for SearchFeed<'_> {
    fn traits(&self) -> Traits {
        let mut traits = Traits::sorted(Order::NewestFirst);
        traits.lag = Some(INDEX_LAG);
        traits.concurrency = CONCURRENCY;
        traits.has_children = self.wants_blocks;
        traits.blur = SETTLE_TIME;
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
        Ok(records.into_iter().map(to_airbyte_record).collect())
    }

    fn steady(item: &mut Value) {
        remove_url_signatures(item);
    }
}

/// Adding a comment does not change the page's edit time, so every page is asked for its comments.
struct Comments<'a> {
    client: &'a Client<NotionApi>,
    pages: Listing<'a>,
}

impl Comments<'_> {
    async fn of_page(&self, page: Value) -> Result<Vec<Value>> {
        let id = text(&page["id"]);
        let request = api::listing(self.client, &["comments"]).query("block_id", id);
        let mut comments = api::visible_items(self.client, request, id).await?;
        comments.retain(Value::is_object);
        for comment in &mut comments {
            comment["page_last_edited_time"] = page["last_edited_time"].clone();
        }
        Ok(comments)
    }
}

impl Feed for Comments<'_> {
    fn traits(&self) -> Traits {
        Traits::by_content()
    }

    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut page = self.pages.page(TimeRange::default(), ask.token).await?;
        page.items = api::fetch_all(page.items.drain(..).map(|page| self.of_page(page)).collect()).await?;
        Ok(page)
    }

    fn steady(comment: &mut Value) {
        comment["page_last_edited_time"].take();
        remove_url_signatures(comment);
    }
}

struct Users<'a>(&'a Client<NotionApi>);

impl Feed for Users<'_> {
    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        self.0.page(api::listing(self.0, &["users"]), ask.token).await
    }

    async fn records(&self, mut user: Value) -> Result<Vec<Value>> {
        // Notion puts the details of a bot's owner in a field named after its type. Airbyte names it `info`.
        let owner_type = text(&user["bot"]["owner"]["type"]).to_owned();
        if let Some(Value::Object(owner)) = user.pointer_mut("/bot/owner")
            && let Some(details) = owner.shift_remove(&owner_type)
        {
            owner.insert("info".to_owned(), details);
        }
        Ok(vec![user])
    }
}

/// Airbyte's connector sends properties as a list, and `in_trash` under its former name, `archived`.
fn to_airbyte_record(mut record: Value) -> Value {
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

/// Notion signs file URLs afresh in each reply, which must not count as a change.
pub(crate) fn remove_url_signatures(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_url_signatures),
        Value::Object(fields) => {
            if fields.shift_remove("expiry_time").is_some()
                && let Some(Value::String(address)) = fields.get_mut("url")
            {
                address.truncate(address.find('?').unwrap_or(address.len()));
            }
            fields.values_mut().for_each(remove_url_signatures);
        }
        _ => {}
    }
}

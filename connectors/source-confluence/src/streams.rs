//! Spaces, pages and blog posts.
//!
//! A public site answers a revoked token as it would an anonymous caller, with shorter listings and no error. So the
//! login is checked after each page of a listing, before the position can move past what that page lacks.

use serde_json::Value;
use tidemark_http::Request;
use tidemark_protocol::feed::Kind::{Integer, List, Object, Text, Time};
use tidemark_protocol::feed::{self, Ask, Feed, Order, Page, Reader, Schema, State, Traits};
use tidemark_protocol::{Result, StreamWriter};

use crate::api::{self, Content, text};
use crate::source::Confluence;

pub(crate) const ALL: [&Schema; 3] = [&SPACE, &PAGES, &BLOG_POSTS];

const SPACE: Schema = Schema {
    name: "space",
    key: "id",
    cursor: None,
    fields: &[
        (Text, "id key name type status authorId homepageId"),
        (Time, "createdAt"),
        (Object, "description icon _links"),
    ],
};

const PAGES: Schema = Schema {
    name: "pages",
    key: "id",
    cursor: Some("updatedAt"),
    fields: &[
        (
            Text,
            "id status title spaceId parentId parentType authorId ownerId lastOwnerId",
        ),
        (Integer, "position"),
        (Time, "createdAt updatedAt"),
        (Object, "version body _links"),
        (List, "labels"),
    ],
};

const BLOG_POSTS: Schema = Schema {
    name: "blog_posts",
    fields: &[
        (Text, "id status title spaceId authorId"),
        (Time, "createdAt updatedAt"),
        (Object, "version body _links"),
        (List, "labels"),
    ],
    ..PAGES
};

pub(crate) async fn read(source: &Confluence, stream: &mut StreamWriter<State>) -> Result<()> {
    let schema = Schema::find(&ALL, stream.id())?;
    if schema.name == SPACE.name {
        let spaces = source.spaces().await?;
        source.require_keys(&spaces)?;
        return feed::read(stream, schema, &Page::new(spaces, None)).await;
    }
    let content = if schema.name == PAGES.name {
        Content::Page
    } else {
        Content::BlogPost
    };
    let listing = content.listing(&source.client).query("sort", "-modified-date");
    if source.keys.is_empty() {
        return feed::read(
            stream,
            schema,
            &Documents {
                source,
                content,
                listing,
            },
        )
        .await;
    }
    // Each space has its own position, so one that is added to the config is read from its start.
    let mut reader = Reader::new(stream, schema)?;
    let spaces = source.spaces().await?;
    for space in &spaces {
        let id = text(&space["id"]);
        reader
            .read(
                id,
                &Documents {
                    source,
                    content,
                    listing: listing.clone().query("space-id", id),
                },
            )
            .await?;
    }
    reader.finish()?;
    source.require_keys(&spaces)
}

struct Documents<'a> {
    source: &'a Confluence,
    content: Content,
    listing: Request,
}

impl Feed for Documents<'_> {
    fn traits(&self) -> Traits {
        Traits::sorted(Order::NewestFirst)
    }

    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut page = self.source.client.page(self.listing.clone(), ask.token).await?;
        api::verify_login(&self.source.client).await?;
        page.items = page.items.into_iter().map(dated).collect();
        Ok(page)
    }

    async fn records(&self, item: Value) -> Result<Vec<Value>> {
        let document = self.content.fetch(&self.source.client, text(&item["id"])).await?;
        Ok(document.into_iter().map(dated).collect())
    }

    /// A page's rank among its siblings moves when they do.
    fn steady(item: &mut Value) {
        item["position"].take();
    }
}

/// Destinations take only a top-level field as the cursor.
fn dated(mut document: Value) -> Value {
    document["updatedAt"] = document["version"]["createdAt"].clone();
    document
}

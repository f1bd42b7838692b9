//! The streams of spaces, pages and blog posts.
//!
//! A public site treats a revoked token as an anonymous caller: listings get shorter, with no error. So the
//! login is verified after each page of a listing, before the saved position can move past documents that
//! were hidden.

use serde_json::Value;
use tidemark_http::Request;
use tidemark_protocol::feed::Kind::{Integer, List, Object, Text, Time};
use tidemark_protocol::feed::{self, Ask, Feed, Order, Page, Reader, Schema, State, Traits};
use tidemark_protocol::json::text;
use tidemark_protocol::{Result, StreamWriter};

use crate::api::{self, ContentType};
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
        ContentType::Page
    } else {
        ContentType::BlogPost
    };
    // Atlassian does not define this order. It is taken to be that of `version.createdAt`.
    let listing = content.listing(&source.client).query("sort", "-modified-date");
    if source.space_keys.is_empty() {
        let documents = Documents {
            source,
            content,
            listing,
        };
        return feed::read(stream, schema, &documents).await;
    }
    // Each space has its own position, so a space that is added to the config is read from the start.
    let mut reader = Reader::new(stream, schema)?;
    let spaces = source.spaces().await?;
    for space in &spaces {
        let id = text(&space["id"]);
        let documents = Documents {
            source,
            content,
            listing: listing.clone().query("space-id", id),
        };
        reader.read(id, &documents).await?;
    }
    reader.finish()?;
    source.require_keys(&spaces)
}

struct Documents<'a> {
    source: &'a Confluence,
    content: ContentType,
    listing: Request,
}

impl Feed for Documents<'_> {
    fn traits(&self) -> Traits {
        Traits::sorted(Order::NewestFirst)
    }

    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        let mut page = self.source.client.page(self.listing.clone(), ask.token).await?;
        api::verify_login(&self.source.client).await?;
        page.items = page.items.into_iter().map(with_updated_at).collect();
        Ok(page)
    }

    async fn records(&self, item: Value) -> Result<Vec<Value>> {
        let document = self.content.fetch(&self.source.client, text(&item["id"])).await?;
        Ok(document.into_iter().map(with_updated_at).collect())
    }

    /// A page's `position` changes when its siblings move, which is not an edit of the page.
    fn steady(item: &mut Value) {
        item["position"].take();
    }
}

/// Destinations take only a top-level field as the cursor.
fn with_updated_at(mut document: Value) -> Value {
    document["updatedAt"] = document["version"]["createdAt"].clone();
    document
}

//! A whole connector, for a made-up help desk whose `GET /tickets` lists the latest changes first.

use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_http::{Api, Client, Endpoint, Paged, Paging, Reply};
use tidemark_protocol::feed::{self, Ask, Feed, Kind, Order, Page, Schema, State, Traits};
use tidemark_protocol::{Error, Result, Secret, Settings, Source, Stream, StreamWriter};

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The help desk's address.
    #[schemars(title = "API URL", extend("group" = "db"))]
    api_url: String,
    /// A token that may read tickets.
    #[schemars(title = "Token", extend("group" = "db"))]
    token: Secret,
}

struct HelpDeskApi(Secret);

impl Api for HelpDeskApi {
    const NAME: &'static str = "The help desk";

    async fn authorization(&self) -> Result<Option<Secret>> {
        Ok(Some(tidemark_http::bearer(self.0.expose())))
    }

    fn explain(&self, reply: &Reply) -> String {
        format!("{}. Check `api_url` and `token`.", reply.text_at("/message"))
    }
}

impl Paged for HelpDeskApi {
    const PAGING: Paging = Paging::Cursor {
        next: "/next",
        parameter: "after",
    };
    const ITEMS: &'static str = "/tickets";
}

const TICKETS: Schema = Schema {
    name: "tickets",
    key: "id",
    cursor: Some("updated_at"),
    fields: &[
        (Kind::Integer, "id"),
        (Kind::Text, "subject status"),
        (Kind::Time, "updated_at"),
    ],
};

struct HelpDesk {
    client: Client<HelpDeskApi>,
    account: String,
}

impl Feed for HelpDesk {
    fn traits(&self) -> Traits {
        Traits::sorted(Order::NewestFirst)
    }

    async fn page(&self, ask: &Ask<'_>) -> Result<Page> {
        self.client
            .page(self.client.request(["tickets"]), ask.token)
            .await
    }
}

impl Source for HelpDesk {
    const NAME: &'static str = "example";
    type Config = Config;
    type State = State;

    async fn connect(config: Config, _: &Settings) -> Result<Self> {
        let client = Client::new(
            Endpoint::new("api_url", &config.api_url)?,
            HelpDeskApi(config.token),
        )?;
        let account = client.parse(&client.call(&client.request(["account", "id"])).await?)?;
        Ok(Self { client, account })
    }

    fn identity(&self) -> &str {
        &self.account
    }

    async fn check(&self) -> Vec<Error> {
        match self.client.page(self.client.request(["tickets"]), None).await {
            Ok(_) => Vec::new(),
            Err(error) => vec![error],
        }
    }

    async fn discover(&self) -> Result<Vec<Stream>> {
        Ok(vec![TICKETS.stream()])
    }

    async fn read(&self, stream: &mut StreamWriter<State>) -> Result<()> {
        feed::read(stream, Schema::find(&[&TICKETS], stream.id())?, self).await
    }
}

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<HelpDesk>()
}

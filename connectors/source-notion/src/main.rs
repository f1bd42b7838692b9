//! An Airbyte source for Notion.

mod api;
mod assets;
mod blocks;
mod listing;
mod properties;
mod source;
mod streams;
#[cfg(test)]
mod tests;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<source::Notion>()
}

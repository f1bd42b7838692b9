//! An Airbyte source for GitHub.

mod api;
mod assets;
mod commits;
mod config;
mod deletions;
mod documents;
mod listing;
mod records;
mod repositories;
mod schemas;
mod source;
#[cfg(test)]
mod tests;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<source::GitHub>()
}

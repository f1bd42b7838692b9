//! An Airbyte source for Confluence Cloud.

mod api;
mod assets;
mod source;
mod streams;
#[cfg(test)]
mod tests;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<source::Confluence>()
}

//! An Airbyte source for the artifacts that dbt writes.

mod artifact;
mod assets;
mod manifest;
mod node;
mod scanner;
mod source;
#[cfg(test)]
mod tests;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<source::Dbt>()
}

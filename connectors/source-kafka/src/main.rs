//! An Airbyte source for Apache Kafka.

mod assets;
mod client;
mod cluster;
mod config;
mod exponents;
mod failure;
mod jaas;
mod native;
mod outage;
mod payload;
mod read;
mod record;
mod registry;
mod security;
mod session;
mod source;
mod subscription;
mod token;
mod topic_config;

fn main() -> std::process::ExitCode {
    tidemark_protocol::run::<source::Kafka>()
}

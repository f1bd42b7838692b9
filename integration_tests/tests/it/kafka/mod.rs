//! source-kafka against a real broker.

mod assets;
mod config;
mod conformance;
mod faults;
mod fixtures;
mod groups;
mod keyed;
mod lost_messages;
mod offsets;
mod other_brokers;
mod payloads;
mod records;
mod registry;
mod registry_types;
mod security;
mod torture;
mod validators;
mod windows;

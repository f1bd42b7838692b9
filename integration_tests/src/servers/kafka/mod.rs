//! Kafka brokers, topics and producers for tests.
//!
//! A test opens with `require_kafka!();`. Most then call [`Topic::new`], on the shared broker. One that
//! stops or configures the broker, or counts on seeing all of its topics, starts its own with
//! [`Broker::builder`].

mod broker;
mod event;
mod group;
mod listener;
mod producer;
mod topic;
mod torture;

pub use broker::{Broker, BrokerBuilder};
pub use event::Event;
pub use group::{Group, Member};
pub use listener::{Listener, READER};
pub use producer::{PartitionOffset, Transaction};
pub use topic::Topic;
pub use torture::Torture;

pub use crate::require_kafka;
pub use crate::servers::postgres::PASSWORD;

/// Whether a broker can be installed. If not, reports the test as not run, or fails it under CI.
pub fn is_available() -> bool {
    crate::harness::server_image::conda_server_available("Kafka")
}

/// Ends the calling test unless [`is_available`].
#[macro_export]
macro_rules! require_kafka {
    () => {
        if !$crate::servers::kafka::is_available() {
            return;
        }
    };
}

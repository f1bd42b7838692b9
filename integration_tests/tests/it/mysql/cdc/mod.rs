//! Change data capture from the binlog.

mod access;
mod changes;
mod conformance;
mod fixtures;
mod layouts;
mod managed;
mod migration;
mod positions;
mod rewrites;
mod schema;
mod snapshots;
mod state_loss;
mod transactions;
mod values;
mod writers;

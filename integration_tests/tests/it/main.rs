//! Black-box tests of the binaries and images, in one executable so that they link once and share servers.

mod bigquery;
mod checked_in;
mod compare;
mod compatibility;
mod confluence;
mod dbt;
mod differential;
mod example;
mod github;
mod harness;
mod image;
mod install;
mod kafka;
mod logins;
mod mysql;
mod notion;
mod outages;
mod postgres;
mod protocol;
mod readme;
mod runner;
mod settings_page;
mod singer;
mod sinks;
mod table_changes;
mod validators;

//! Topics and consumer groups, for the `_assets` stream.

use std::collections::BTreeSet;

use rdkafka::admin::{ConfigResource, ConfigSource};
use rdkafka::groups::GroupInfo;
use rdkafka::metadata::MetadataTopic;
use serde_json::{Map, Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{ByteReader, Error, Failure, Malformed, Result, Source, StreamId, utf8};

use crate::session::Session;
use crate::source::Kafka;
use crate::topic_config;

const TOPIC: &str = "topic";
const GROUP: &str = "consumer_group";

impl Assets for Kafka {
    /// Kafka has no cheaper sign of a change than the full description, so the listing already holds it.
    /// `None` leaves an asset as it was last reported.
    type Handle = Option<Asset>;

    fn default_scope(&self) -> String {
        self.identity().to_owned()
    }

    async fn list(&self) -> Result<Vec<Listed<Option<Asset>>>> {
        self.blocking(|session| list(session).inspect_err(|error| session.cluster.note_failure(None, error)))
            .await
    }

    async fn describe(&self, listed: &[Listed<Option<Asset>>]) -> Result<Vec<Asset>> {
        Ok(listed.iter().filter_map(|listed| listed.handle.clone()).collect())
    }

    async fn confirm_gone(&self, missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        self.blocking(|session| {
            let mut gone = Vec::new();
            for id in missing {
                if is_gone(session, &id)? {
                    gone.push(id);
                }
            }
            Ok(gone)
        })
        .await
    }
}

fn list(session: &Session) -> Result<Vec<Listed<Option<Asset>>>> {
    let metadata = session.cluster.metadata()?;
    let groups = session.cluster.groups()?;
    let mut topics: Vec<_> = metadata.topics().iter().collect();
    topics.retain(|topic| session.includes_topic(topic.name()));
    let names: Vec<_> = topics.iter().map(|topic| topic.name()).collect();
    let configs = session.cluster.topic_configs(&names)?;

    let mut assets = Vec::new();
    for topic in topics {
        let asset = describe_topic(topic, configs.get(topic.name()));
        assets.push(listed(asset_id(TOPIC, topic.name()), Some(asset)));
    }
    for group in groups.groups() {
        if !session.settings.includes(&StreamId::bare(group.name())) {
            continue;
        }
        match describe_group(session, group) {
            Ok(asset) => assets.push(listed(asset_id(GROUP, group.name()), asset)),
            // If the group was reported before, `confirm_gone` is refused too, and fails the stream.
            Err(error) if error.failure() == Failure::Config => log::warn!("A group is left out. {error}"),
            Err(error) => return Err(error),
        }
    }
    Ok(assets)
}

fn listed(id: AssetId, asset: Option<Asset>) -> Listed<Option<Asset>> {
    let version = json!(asset.as_ref().map(|asset| (&asset.properties, &asset.edges))).to_string();
    Listed::new(id, asset, version)
}

fn describe_topic(topic: &MetadataTopic, config: Option<&ConfigResource>) -> Asset {
    let mut asset = Asset::new(asset_id(TOPIC, topic.name()));
    let properties = &mut asset.properties;
    let partitions = topic.partitions();
    // A partition that is being moved has extra replicas for a while, so the lowest count is the true one.
    let replication_factor = partitions
        .iter()
        .map(|partition| partition.replicas().len())
        .min();
    properties.insert("number_of_partitions".into(), json!(partitions.len()));
    properties.insert("replication_factor".into(), json!(replication_factor));
    let Some(config) = config else {
        properties.insert("settings_withheld".into(), json!(true));
        return asset;
    };
    for name in ["retention.ms", "cleanup.policy", "min.insync.replicas"] {
        properties.insert(name.replace('.', "_"), json!(topic_config::value(config, name)));
    }
    // Defaults are left out, or every upgrade of the brokers would update every topic.
    let mut overrides = Map::new();
    for entry in &config.entries {
        if entry.source != ConfigSource::Default && !entry.is_sensitive {
            overrides.insert(entry.name.clone(), json!(entry.value));
        }
    }
    overrides.sort_keys();
    properties.insert("config".into(), Value::Object(overrides));
    asset
}

/// A group's edges come from its committed offsets, which outlast its members, or else from its members'
/// assignments. A group with no edges gives `None`, unless it is stable and has members.
fn describe_group(session: &Session, group: &GroupInfo) -> Result<Option<Asset>> {
    let committed = session.cluster.group_offsets(group.name())?;
    let mut topics: BTreeSet<_> = committed.iter().map(|offset| offset.topic.as_str()).collect();
    if topics.is_empty() && group.protocol_type() == "consumer" {
        for assignment in group.members().iter().filter_map(|member| member.assignment()) {
            topics.extend(assigned_topics(assignment).unwrap_or_default());
        }
    }
    if topics.is_empty() && (group.members().is_empty() || group.state() != "Stable") {
        return Ok(None);
    }
    let mut asset = Asset::new(asset_id(GROUP, group.name()));
    for topic in topics {
        asset.edges.push(Edge::to("consumed_by", asset_id(TOPIC, topic)));
    }
    let members = group.members().iter().map(|member| {
        json!({"member_id": member.id(), "client_id": member.client_id(), "host": member.client_host()})
    });
    for (name, value) in [
        ("state", json!(group.state())),
        ("protocol", json!(group.protocol())),
        ("protocol_type", json!(group.protocol_type())),
        ("num_members", json!(group.members().len())),
        ("members", members.collect()),
    ] {
        asset.figures.insert(name.to_owned(), value);
    }
    Ok(Some(asset))
}

/// Parses a member's assignment in the consumer protocol.
fn assigned_topics(assignment: &[u8]) -> Result<Vec<&str>, Malformed> {
    let mut reader = ByteReader(assignment);
    let _version = reader.take(2)?;
    let mut topics = Vec::new();
    for _ in 0..reader.big_endian(4)? {
        let name_length = reader.big_endian(2)? as usize;
        topics.push(utf8(reader.take(name_length)?)?);
        let partition_count = reader.big_endian(4)? as usize;
        let _partitions = reader.take(partition_count * 4)?;
    }
    Ok(topics)
}

fn is_gone(session: &Session, id: &AssetId) -> Result<bool> {
    let is_gone = match id.kind.as_str() {
        TOPIC if !session.subscription.includes(&id.path) => Ok(false),
        TOPIC => session.cluster.find_topic(&id.path).map(|found| found.is_none()),
        _ => session
            .cluster
            .group_offsets(&id.path)
            .map(|offsets| offsets.is_empty()),
    };
    is_gone.map_err(|error| match error.failure() {
        Failure::Config => Error::config(format!(
            "The {} {} was reported earlier and can no longer be described. {error} Or add it to `exclude`.",
            id.kind, id.path
        ))
        .with_cause(error),
        _ => error.context(&id.path),
    })
}

fn asset_id(kind: &str, name: &str) -> AssetId {
    AssetId::new(kind, name.to_owned(), StreamId::bare(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_gives_its_topics_unless_it_is_cut_short() {
        let assignment = [
            &b"\0\x01\0\0\0\x02"[..],                    // Version 1, with two topics.
            b"\0\x06orders\0\0\0\x02\0\0\0\0\0\0\0\x01", // Partitions 0 and 1.
            b"\0\x05users\0\0\0\0",                      // No partition.
        ]
        .concat();
        assert_eq!(assigned_topics(&assignment), Ok(vec!["orders", "users"]));
        for length in 0..assignment.len() {
            assert_eq!(assigned_topics(&assignment[..length]), Err(Malformed));
        }
    }
}

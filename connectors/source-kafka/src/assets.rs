//! Topics and consumer groups, for the `_assets` stream.

use std::collections::BTreeSet;

use rdkafka::admin::{ConfigResource, ConfigSource};
use rdkafka::groups::GroupInfo;
use rdkafka::metadata::MetadataTopic;
use serde_json::{Map, Value, json};
use tidemark_protocol::assets::{Asset, AssetId, Assets, Edge, Listed};
use tidemark_protocol::{Error, Failure, Result};

use crate::session::{Session, stream_id};
use crate::source::Kafka;

const TOPIC: &str = "topic";
const GROUP: &str = "consumer_group";

impl Assets for Kafka {
    /// Kafka has no cheaper sign of a change than the description itself. `None` leaves an asset as it was.
    type Handle = Option<Asset>;

    fn default_scope(&self) -> String {
        self.0.cluster.id.clone()
    }

    async fn list(&self) -> Result<Vec<Listed<Option<Asset>>>> {
        self.blocking(|session| list(session).inspect_err(|error| session.cluster.note_failure(None, error)))
            .await
    }

    async fn describe(&self, listed: &[Listed<Option<Asset>>]) -> Result<Vec<Asset>> {
        Ok(listed.iter().filter_map(|listed| listed.handle.clone()).collect())
    }

    async fn confirm_gone(&self, missing: Vec<AssetId>) -> Result<Vec<AssetId>> {
        let confirm = |session: &Session, id: AssetId| Ok(is_gone(session, &id)?.then_some(id));
        self.blocking(move |session| {
            missing
                .into_iter()
                .filter_map(|id| confirm(session, id).transpose())
                .collect()
        })
        .await
    }
}

fn list(session: &Session) -> Result<Vec<Listed<Option<Asset>>>> {
    let (metadata, groups) = (session.cluster.metadata()?, session.cluster.groups()?);
    let is_included = |name: &str| session.settings.includes(&stream_id(name));
    let mut topics: Vec<_> = metadata.topics().iter().collect();
    topics.retain(|topic| session.subscription.includes(topic.name()) && is_included(topic.name()));
    let settings = session
        .cluster
        .settings(&topics.iter().map(|topic| topic.name()).collect::<Vec<_>>())?;
    let mut assets: Vec<_> = topics
        .iter()
        .map(|found| {
            (
                id(TOPIC, found.name()),
                Some(topic(found, settings.get(found.name()))),
            )
        })
        .collect();
    for found in groups.groups().iter().filter(|group| is_included(group.name())) {
        match group(session, found) {
            // If the group was reported before, `confirm_gone` meets the same refusal and fails the stream.
            Err(error) if error.failure() == Failure::Config => log::warn!("A group is left out. {error}"),
            described => assets.push((id(GROUP, found.name()), described?)),
        }
    }
    let listed = assets.into_iter().map(|(id, asset)| {
        let version = json!(asset.as_ref().map(|asset| (&asset.properties, &asset.edges))).to_string();
        Listed::new(id, asset, version)
    });
    Ok(listed.collect())
}

fn topic(topic: &MetadataTopic, settings: Option<&ConfigResource>) -> Asset {
    let mut asset = Asset::new(id(TOPIC, topic.name()));
    // A partition that is being moved has more replicas for a while.
    let replicas = topic
        .partitions()
        .iter()
        .map(|partition| partition.replicas().len())
        .min();
    asset
        .properties
        .insert("number_of_partitions".into(), json!(topic.partitions().len()));
    asset
        .properties
        .insert("replication_factor".into(), json!(replicas));
    let Some(settings) = settings else {
        asset.properties.insert("settings_withheld".into(), json!(true));
        return asset;
    };
    for name in ["retention.ms", "cleanup.policy", "min.insync.replicas"] {
        asset.properties.insert(
            name.replace('.', "_"),
            json!(settings.get(name).and_then(|entry| entry.value.as_ref())),
        );
    }
    // Defaults are left out, or every upgrade of the brokers would update every topic.
    let chosen = settings
        .entries
        .iter()
        .filter(|entry| entry.source != ConfigSource::Default && !entry.is_sensitive);
    let mut chosen: Map<_, _> = chosen
        .map(|entry| (entry.name.clone(), json!(entry.value)))
        .collect();
    chosen.sort_keys();
    asset.properties.insert("config".into(), Value::Object(chosen));
    asset
}

/// Edges come from committed offsets, which outlast members. A group with neither has nothing to tell.
fn group(session: &Session, group: &GroupInfo) -> Result<Option<Asset>> {
    let mut topics: BTreeSet<_> = session
        .cluster
        .group_offsets(group.name())?
        .into_iter()
        .map(|committed| committed.topic)
        .collect();
    if topics.is_empty() && group.protocol_type() == "consumer" {
        topics.extend(
            group
                .members()
                .iter()
                .filter_map(|member| assigned_topics(member.assignment()?))
                .flatten(),
        );
    }
    if topics.is_empty() && (group.members().is_empty() || group.state() != "Stable") {
        return Ok(None);
    }
    let mut asset = Asset::new(id(GROUP, group.name()));
    asset.edges = topics
        .iter()
        .map(|topic| Edge::to("consumed_by", id(TOPIC, topic)))
        .collect();
    let members = group.members().iter().map(|member| {
        json!({"member_id": member.id(), "client_id": member.client_id(), "host": member.client_host()})
    });
    let figures = [
        ("state", json!(group.state())),
        ("protocol", json!(group.protocol())),
        ("protocol_type", json!(group.protocol_type())),
        ("num_members", json!(group.members().len())),
        ("members", members.collect()),
    ];
    asset
        .figures
        .extend(figures.map(|(name, figure)| (name.to_owned(), figure)));
    Ok(Some(asset))
}

/// The topics in the consumer protocol's assignment: a version, then each topic's name and partitions.
fn assigned_topics(assignment: &[u8]) -> Option<Vec<String>> {
    let (count, mut rest) = assignment.get(2..)?.split_first_chunk()?;
    let topic = |_| {
        let (length, after) = rest.split_first_chunk()?;
        let (name, after) = after.split_at_checked(u16::from_be_bytes(*length).into())?;
        let (partitions, after) = after.split_first_chunk()?;
        rest = after.get(u32::from_be_bytes(*partitions) as usize * 4..)?;
        String::from_utf8(name.to_vec()).ok()
    };
    (0..u32::from_be_bytes(*count)).map(topic).collect()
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
        )),
        _ => error.context(&id.path),
    })
}

fn id(kind: &str, name: &str) -> AssetId {
    AssetId::new(kind, name.to_owned(), stream_id(name))
}

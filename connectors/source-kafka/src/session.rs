//! The cluster and the registry, as one run's config sees them. Every call blocks.

use std::sync::Arc;

use tidemark_protocol::{Error, Result, Settings, Stream, StreamId, assets};

use crate::cluster::{self, Cluster};
use crate::config::{Config, Format, MessageFormat, RecordKey, StartFrom, StreamOptions};
use crate::payload::Decoder;
use crate::record::{self, Decoders};
use crate::registry::{Registry, RegistryDecoder};
use crate::subscription::Subscription;

pub(crate) struct Session {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) subscription: Subscription,
    pub(crate) cluster: Cluster,
    registry: Option<Arc<Registry>>,
}

impl Session {
    pub(crate) fn open(config: Config, settings: Settings) -> Result<Self> {
        match (config.start_from, &config.group_id) {
            (StartFrom::ConsumerGroup, None) => {
                return Err(Error::config(
                    "`start_from` is consumer_group, but `group_id` is not set. Name the group.",
                ));
            }
            (StartFrom::Earliest, Some(_)) => log::info!(
                "Offsets are kept in the state, not in the group. To start a stream that has no state at the offsets \
                 of `group_id`, set `start_from` to consumer_group."
            ),
            _ => {}
        }
        let subscription = Subscription::new(config.subscription.as_ref())?;
        let registry = match &config.message_format {
            MessageFormat::Avro(registry)
            | MessageFormat::Protobuf(registry)
            | MessageFormat::JsonSchema(registry) => Some(Arc::new(Registry::new(registry)?)),
            MessageFormat::Json | MessageFormat::Text | MessageFormat::Bytes => None,
        };
        Ok(Self {
            cluster: Cluster::connect(&config)?,
            config,
            settings,
            subscription,
            registry,
        })
    }

    /// The topics that become streams, by name.
    fn topics(&self) -> Result<Vec<String>> {
        let metadata = self.cluster.metadata()?;
        let mut topics: Vec<_> = metadata
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned())
            .collect();
        topics.retain(|topic| self.subscription.includes(topic) && self.settings.includes(&stream_id(topic)));
        if topics
            .extract_if(.., |topic| stream_id(topic) == assets::stream_id())
            .count()
            > 0
        {
            log::warn!(
                "The topic _assets is left out, because the stream of that name lists the cluster's topics."
            );
        }
        topics.sort();
        Ok(topics)
    }

    pub(crate) fn discover(&self) -> Result<Vec<Stream>> {
        let topics = self.topics()?;
        let settings = self
            .cluster
            .settings(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        let stream = |topic: &String| {
            let chosen = self
                .options(topic)
                .and_then(|options| options.topic.record_key)
                .or(self.config.topics.record_key);
            let is_keyed_by_key = match chosen {
                None | Some(RecordKey::Auto) => settings.get(topic).is_some_and(cluster::is_compacted),
                Some(chosen) => chosen == RecordKey::KeyId,
            };
            record::stream(topic, &self.decoders(topic)?, is_keyed_by_key)
        };
        topics
            .iter()
            .map(|topic| stream(topic).map_err(|error| error.context(format!("Topic {topic}"))))
            .collect()
    }

    pub(crate) fn problems(&self) -> Result<Vec<Error>> {
        if self.topics()?.is_empty() {
            log::warn!(
                "No topic would be discovered. Check `subscription`, `include`, `exclude` and the user's ACLs."
            );
        }
        let mut outcomes = Vec::from_iter(self.registry.as_ref().map(|registry| registry.check()));
        outcomes.extend(
            self.config
                .test_topic
                .iter()
                .map(|topic| self.cluster.partition_count(topic).map(drop)),
        );
        for topic in self.subscription.named() {
            outcomes.push(
                self.cluster
                    .partition_count(topic)
                    .and_then(|count| self.subscription.partitions(topic, count))
                    .map(drop),
            );
        }
        if let (StartFrom::ConsumerGroup, Some(group)) = (self.config.start_from, &self.config.group_id) {
            outcomes.push(self.cluster.group_offsets(group).map(|offsets| {
                if offsets.is_empty() {
                    log::warn!("The group {group} has no offsets, so all that is retained would be read. Check `group_id`.");
                }
            }));
        }
        let formats = self
            .config
            .streams
            .iter()
            .flat_map(|options| [options.value_format, options.topic.key_format]);
        if formats
            .chain([self.config.topics.key_format])
            .any(|format| format == Some(Format::Registry))
        {
            outcomes.push(self.registry().map(drop));
        }
        Ok(outcomes.into_iter().filter_map(Result::err).collect())
    }

    pub(crate) fn decoders(&self, topic: &str) -> Result<Decoders> {
        let options = self.options(topic);
        let key = match options
            .and_then(|options| options.topic.key_format)
            .or(self.config.topics.key_format)
        {
            Some(Format::Text) => Decoder::Readable,
            Some(Format::Json) => Decoder::Json,
            Some(Format::Bytes) => Decoder::Bytes,
            Some(Format::Registry) => self.registry_decoder(topic, "key")?,
            None | Some(Format::Auto) => match &self.registry {
                Some(registry) if registry.has_key_schema(topic)? => self.registry_decoder(topic, "key")?,
                _ => Decoder::Readable,
            },
        };
        let value = match (
            options.and_then(|options| options.value_format),
            &self.config.message_format,
        ) {
            (Some(Format::Text), _) | (None | Some(Format::Auto), MessageFormat::Text) => Decoder::Text,
            (Some(Format::Json), _) | (None | Some(Format::Auto), MessageFormat::Json) => Decoder::Json,
            (Some(Format::Bytes), _) | (None | Some(Format::Auto), MessageFormat::Bytes) => Decoder::Bytes,
            _ => self.registry_decoder(topic, "value")?,
        };
        Ok(Decoders { key, value })
    }

    fn registry_decoder(&self, topic: &str, part: &str) -> Result<Decoder> {
        RegistryDecoder::new(self.registry()?, topic, part).map(Decoder::Registry)
    }

    fn registry(&self) -> Result<Arc<Registry>> {
        self.registry.clone().ok_or_else(|| {
            Error::config(
                "A `key_format` or `value_format` is registry, but no registry is set. Pick AVRO, PROTOBUF or \
                 JSON_SCHEMA under `MessageFormat`, with its `schema_registry_url`.",
            )
        })
    }

    fn options(&self, topic: &str) -> Option<&StreamOptions> {
        self.config
            .streams
            .get(self.settings.stream(&stream_id(topic)).entry?)
    }
}

pub(crate) fn stream_id(name: &str) -> StreamId {
    StreamId {
        name: name.to_owned(),
        namespace: None,
    }
}

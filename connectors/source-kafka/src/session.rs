//! One run's config with its connections to the cluster and the schema registry. Every call blocks.

use std::sync::Arc;

use rdkafka::admin::ConfigResource;
use tidemark_protocol::{Error, Result, Settings, Stream, StreamId, assets};

use crate::cluster::Cluster;
use crate::config::{Config, Format, MessageFormat, RecordKey, StartFrom, StreamOptions};
use crate::payload::{Decoder, MessagePart};
use crate::record::{self, Decoders};
use crate::registry::{Registry, RegistryDecoder};
use crate::subscription::Subscription;
use crate::topic_config;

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
                "Offsets are kept in the state, not in the group. To start a stream that has no state at the \
                 offsets of `group_id`, set `start_from` to consumer_group."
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

    /// Whether `subscription`, `include` and `exclude` all let a topic through.
    pub(crate) fn includes_topic(&self, topic: &str) -> bool {
        self.subscription.includes(topic) && self.settings.includes(&StreamId::bare(topic))
    }

    /// The consumer group at whose offsets a stream without state starts, if the config asks for that.
    pub(crate) fn start_group(&self) -> Option<&str> {
        match self.config.start_from {
            StartFrom::Earliest => None,
            StartFrom::ConsumerGroup => self.config.group_id.as_deref(),
        }
    }

    /// The sorted names of the topics that become streams.
    fn topics(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for topic in self.cluster.metadata()?.topics() {
            if !self.includes_topic(topic.name()) {
                continue;
            }
            if StreamId::bare(topic.name()) == assets::stream_id() {
                log::warn!(
                    "The topic _assets is left out, because the stream of that name lists the cluster's \
                     topics."
                );
                continue;
            }
            names.push(topic.name().to_owned());
        }
        names.sort();
        Ok(names)
    }

    pub(crate) fn discover(&self) -> Result<Vec<Stream>> {
        let topics = self.topics()?;
        let names: Vec<_> = topics.iter().map(String::as_str).collect();
        let configs = self.cluster.topic_configs(&names)?;
        let mut streams = Vec::new();
        for topic in names {
            let stream = self.stream(topic, configs.get(topic));
            streams.push(stream.map_err(|error| error.context(format!("Topic {topic}")))?);
        }
        Ok(streams)
    }

    fn stream(&self, topic: &str, config: Option<&ConfigResource>) -> Result<Stream> {
        let record_key = self
            .options(topic)?
            .topic
            .record_key
            .or(self.config.topics.record_key);
        let is_keyed = match record_key {
            None | Some(RecordKey::Auto) => config.is_some_and(topic_config::is_compacted),
            Some(RecordKey::KeyId) => true,
            Some(RecordKey::Offset) => false,
        };
        record::stream(topic, &self.decoders(topic)?, is_keyed)
    }

    /// Lists every unmet prerequisite.
    pub(crate) fn check(&self) -> Result<Vec<Error>> {
        if self.topics()?.is_empty() {
            log::warn!(
                "No topic would be discovered. Check `subscription`, `include`, `exclude` and the user's \
                 ACLs."
            );
        }
        let mut problems = Vec::new();
        if let Some(registry) = &self.registry {
            problems.extend(registry.check().err());
        }
        if let Some(topic) = &self.config.test_topic {
            problems.extend(self.cluster.partition_count(topic).err());
        }
        for topic in self.subscription.listed_topics() {
            match self.cluster.partition_count(topic) {
                Ok(count) => problems.extend(self.subscription.partitions(topic, count).err()),
                Err(error) => problems.push(error),
            }
        }
        if let Some(group) = self.start_group() {
            match self.cluster.group_offsets(group) {
                Ok(offsets) if offsets.is_empty() => log::warn!(
                    "The group {group} has no offsets, so every retained message would be read. Check \
                     `group_id`."
                ),
                Ok(_) => {}
                Err(error) => problems.push(error),
            }
        }
        let mut formats = vec![self.config.topics.key_format];
        for entry in self.settings.stream_entries() {
            let options: StreamOptions = entry.options()?;
            formats.extend([options.value_format, options.topic.key_format]);
        }
        if formats.contains(&Some(Format::Registry)) {
            problems.extend(self.registry().err());
        }
        Ok(problems)
    }

    pub(crate) fn decoders(&self, topic: &str) -> Result<Decoders> {
        let options = self.options(topic)?;
        let key_format = options.topic.key_format.or(self.config.topics.key_format);
        let key = match key_format.unwrap_or(Format::Auto) {
            Format::Text => Decoder::TextOrBase64,
            Format::Json => Decoder::Json,
            Format::Bytes => Decoder::Bytes,
            Format::Registry => self.registry_decoder(topic, MessagePart::Key)?,
            Format::Auto => match &self.registry {
                Some(registry) if registry.has_key_schema(topic)? => {
                    self.registry_decoder(topic, MessagePart::Key)?
                }
                _ => Decoder::TextOrBase64,
            },
        };
        let value = match (
            options.value_format.unwrap_or(Format::Auto),
            &self.config.message_format,
        ) {
            (Format::Text, _) | (Format::Auto, MessageFormat::Text) => Decoder::Text,
            (Format::Json, _) | (Format::Auto, MessageFormat::Json) => Decoder::Json,
            (Format::Bytes, _) | (Format::Auto, MessageFormat::Bytes) => Decoder::Bytes,
            (Format::Registry | Format::Auto, _) => self.registry_decoder(topic, MessagePart::Value)?,
        };
        Ok(Decoders { key, value })
    }

    fn registry_decoder(&self, topic: &str, part: MessagePart) -> Result<Decoder> {
        RegistryDecoder::new(self.registry()?, topic, part).map(Decoder::Registry)
    }

    fn registry(&self) -> Result<Arc<Registry>> {
        self.registry.clone().ok_or_else(|| {
            Error::config(
                "A `key_format` or `value_format` is registry, but no registry is set. Pick AVRO, PROTOBUF \
                 or JSON_SCHEMA under `MessageFormat`, with its `schema_registry_url`.",
            )
        })
    }

    fn options(&self, topic: &str) -> Result<StreamOptions> {
        self.settings.stream(&StreamId::bare(topic)).options()
    }
}

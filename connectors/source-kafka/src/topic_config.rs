//! Reads a topic's compaction settings from the reply to DescribeConfigs.

use rdkafka::admin::ConfigResource;

/// Kafka's default for `delete.retention.ms`: one day.
const DEFAULT_TOMBSTONE_RETENTION_MS: i64 = 86_400_000;

pub(crate) fn value<'a>(config: &'a ConfigResource, name: &str) -> Option<&'a str> {
    config.get(name)?.value.as_deref()
}

pub(crate) fn is_compacted(config: &ConfigResource) -> bool {
    value(config, "cleanup.policy").is_some_and(|policy| policy.contains("compact"))
}

/// How long compaction keeps a tombstone, or `None` if the topic is not compacted. A topic whose config
/// cannot be read is assumed to be compacted, with Kafka's default retention.
pub(crate) fn tombstone_retention_ms(config: Option<&ConfigResource>) -> Option<i64> {
    let Some(config) = config else {
        return Some(DEFAULT_TOMBSTONE_RETENTION_MS);
    };
    if !is_compacted(config) {
        return None;
    }
    let retention = value(config, "delete.retention.ms").and_then(|text| text.parse().ok());
    Some(retention.unwrap_or(DEFAULT_TOMBSTONE_RETENTION_MS))
}

#[cfg(test)]
mod tests {
    use rdkafka::admin::{ConfigEntry, ConfigSource, OwnedResourceSpecifier};

    use super::*;

    fn retention(settings: &[(&str, &str)]) -> Option<i64> {
        let entries = settings.iter().map(|(name, value)| ConfigEntry {
            name: (*name).to_owned(),
            value: Some((*value).to_owned()),
            source: ConfigSource::DynamicTopic,
            is_read_only: false,
            is_default: false,
            is_sensitive: false,
        });
        let specifier = OwnedResourceSpecifier::Topic("orders".to_owned());
        tombstone_retention_ms(Some(&ConfigResource {
            specifier,
            entries: entries.collect(),
        }))
    }

    #[test]
    fn tombstones_expire_unless_the_topic_is_known_not_to_be_compacted() {
        let five_ms = ("delete.retention.ms", "5");
        assert_eq!(retention(&[("cleanup.policy", "delete"), five_ms]), None);
        assert_eq!(
            retention(&[("cleanup.policy", "compact,delete"), five_ms]),
            Some(5)
        );
        assert_eq!(retention(&[("cleanup.policy", "compact")]), Some(86_400_000));
        assert_eq!(tombstone_retention_ms(None), Some(86_400_000));
    }
}

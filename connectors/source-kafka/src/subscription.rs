//! Which topics and partitions the config lets through.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use tidemark_protocol::{Error, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "subscription_type", rename_all = "snake_case")]
pub(crate) enum SubscriptionConfig {
    /// Every partition of the topics whose names match.
    #[schemars(title = "Topics by pattern")]
    Subscribe {
        /// A regular expression for the whole name.
        #[schemars(title = "Topic pattern", extend("examples" = ["orders.*"]))]
        topic_pattern: String,
    },
    /// Only the listed partitions.
    #[schemars(title = "Listed partitions")]
    Assign {
        /// Pairs of topic:partition, joined by commas.
        #[schemars(title = "Topics and partitions", extend("examples" = ["orders:0,orders:1"]))]
        topic_partitions: String,
    },
}

pub(crate) enum Subscription {
    All,
    Pattern(Regex),
    /// The partition ids of each topic.
    Listed(BTreeMap<String, BTreeSet<i32>>),
}

impl Subscription {
    pub(crate) fn new(config: Option<&SubscriptionConfig>) -> Result<Self> {
        match config {
            None => Ok(Self::All),
            Some(SubscriptionConfig::Subscribe { topic_pattern }) => Self::from_pattern(topic_pattern),
            Some(SubscriptionConfig::Assign { topic_partitions }) => Self::from_list(topic_partitions),
        }
    }

    fn from_pattern(pattern: &str) -> Result<Self> {
        // The pattern is compiled alone first, so that a stray bracket cannot escape the anchors.
        let anchored = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        anchored.map(Self::Pattern).map_err(|cause| {
            Error::config(format!(
                "`topic_pattern` is not a regular expression that can be used ({cause}). Write it like \
                 `orders.*` or `orders|users`, and leave topics out with `exclude`."
            ))
            .with_cause(cause)
        })
    }

    fn from_list(list: &str) -> Result<Self> {
        let mut listed = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (topic, partition) = entry.split_once(':').unwrap_or_default();
            let Ok(partition) = partition.trim().parse() else {
                return Err(Error::config(format!(
                    "`topic_partitions` holds `{entry}`. Write each entry like orders:0."
                )));
            };
            listed
                .entry(topic.trim().to_owned())
                .or_default()
                .insert(partition);
        }
        Ok(Self::Listed(listed))
    }

    /// The internal topics of Kafka and of the schema registry are included only if the config names them.
    pub(crate) fn includes(&self, topic: &str) -> bool {
        let is_internal = topic.starts_with("__") || topic == "_schemas";
        match self {
            Self::All => !is_internal,
            Self::Pattern(pattern) => {
                pattern.is_match(topic) && (!is_internal || pattern.as_str().contains(topic))
            }
            Self::Listed(listed) => listed.contains_key(topic),
        }
    }

    /// The topics in `topic_partitions`.
    pub(crate) fn listed_topics(&self) -> Vec<&str> {
        match self {
            Self::All | Self::Pattern(_) => Vec::new(),
            Self::Listed(listed) => listed.keys().map(String::as_str).collect(),
        }
    }

    /// Which of a topic's `count` partitions to read, in ascending order.
    pub(crate) fn partitions(&self, topic: &str, count: i32) -> Result<Vec<i32>> {
        let Self::Listed(listed) = self else {
            return Ok((0..count).collect());
        };
        let Some(partitions) = listed.get(topic) else {
            return Err(Error::config(format!(
                "`topic_partitions` lists no partition of {topic}. Add some, or deselect the stream."
            )));
        };
        if let Some(missing) = partitions
            .iter()
            .find(|partition| !(0..count).contains(partition))
        {
            return Err(Error::config(format!(
                "`topic_partitions` lists {topic}:{missing}, but that topic's partitions are 0 to {}. Fix \
                 the list.",
                count - 1
            )));
        }
        Ok(partitions.iter().copied().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn included(subscription: &Subscription) -> Vec<&'static str> {
        let mut topics = vec!["orders", "orders.dlq", "users", "__consumer_offsets", "_schemas"];
        topics.retain(|topic| subscription.includes(topic));
        topics
    }

    fn matching(pattern: &str) -> Vec<&'static str> {
        included(&Subscription::from_pattern(pattern).unwrap())
    }

    #[test]
    fn a_pattern_matches_whole_names() {
        assert_eq!(matching("orders|user"), ["orders"]);
        assert_eq!(matching("orders.*"), ["orders", "orders.dlq"]);
        assert!(Subscription::from_pattern("orders)|(users").is_err());
    }

    #[test]
    fn an_internal_topic_is_included_only_by_name() {
        assert_eq!(included(&Subscription::All), ["orders", "orders.dlq", "users"]);
        assert_eq!(matching(".*"), ["orders", "orders.dlq", "users"]);
        assert_eq!(matching("users|_schemas"), ["users", "_schemas"]);
    }

    #[test]
    fn a_list_selects_partitions_that_must_exist() {
        let listed = Subscription::from_list(" orders : 2, orders:0,users:0,, orders:2").unwrap();
        assert_eq!(included(&listed), ["orders", "users"]);
        assert_eq!(listed.partitions("orders", 3).unwrap(), [0, 2]);
        assert!(listed.partitions("orders", 2).is_err());
        assert!(listed.partitions("orders.dlq", 3).is_err());
        for malformed in ["orders", "orders:", "orders:first"] {
            assert!(Subscription::from_list(malformed).is_err(), "{malformed}");
        }
    }
}

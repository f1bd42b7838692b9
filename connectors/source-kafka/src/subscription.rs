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
    Pattern(Option<Regex>),
    Listed(BTreeMap<String, BTreeSet<i32>>),
}

impl Subscription {
    pub(crate) fn new(config: Option<&SubscriptionConfig>) -> Result<Self> {
        match config {
            None => Ok(Self::Pattern(None)),
            Some(SubscriptionConfig::Subscribe { topic_pattern }) => {
                // Checked alone first, so that a stray bracket cannot escape the anchors.
                let whole =
                    Regex::new(topic_pattern).and_then(|_| Regex::new(&format!("^(?:{topic_pattern})$")));
                whole.map(|pattern| Self::Pattern(Some(pattern))).map_err(|error| {
                    Error::config(format!(
                        "`topic_pattern` is not a regular expression that can be used ({error}). Write it like \
                         `orders.*` or `orders|users`, and leave topics out with `exclude`."
                    ))
                })
            }
            Some(SubscriptionConfig::Assign { topic_partitions }) => {
                let mut listed = BTreeMap::<_, BTreeSet<_>>::new();
                for pair in topic_partitions
                    .split(',')
                    .map(str::trim)
                    .filter(|pair| !pair.is_empty())
                {
                    let parsed = pair
                        .split_once(':')
                        .and_then(|(topic, id)| Some((topic, id.trim().parse().ok()?)));
                    let (topic, id) = parsed.ok_or_else(|| {
                        Error::config(format!(
                            "`topic_partitions` holds `{pair}`. Write each entry like orders:0."
                        ))
                    })?;
                    listed.entry(topic.trim().to_owned()).or_default().insert(id);
                }
                Ok(Self::Listed(listed))
            }
        }
    }

    /// Topics that Kafka and the registry keep for themselves are offered only when they are named.
    pub(crate) fn includes(&self, topic: &str) -> bool {
        let is_internal = topic.starts_with("__") || topic == "_schemas";
        match self {
            Self::Pattern(None) => !is_internal,
            Self::Pattern(Some(pattern)) => {
                pattern.is_match(topic) && (!is_internal || pattern.as_str().contains(topic))
            }
            Self::Listed(listed) => listed.contains_key(topic),
        }
    }

    /// The topics that the config names one by one.
    pub(crate) fn named(&self) -> Vec<&str> {
        match self {
            Self::Pattern(_) => Vec::new(),
            Self::Listed(listed) => listed.keys().map(String::as_str).collect(),
        }
    }

    /// Which of a topic's `count` partitions to read.
    pub(crate) fn partitions(&self, topic: &str, count: i32) -> Result<Vec<i32>> {
        let Self::Listed(listed) = self else {
            return Ok((0..count).collect());
        };
        let ids = listed.get(topic).ok_or_else(|| {
            Error::config(format!(
                "`topic_partitions` lists no partition of {topic}. Add some, or deselect the stream."
            ))
        })?;
        match ids.iter().find(|id| !(0..count).contains(id)) {
            None => Ok(ids.iter().copied().collect()),
            Some(id) => Err(Error::config(format!(
                "`topic_partitions` lists {topic}:{id}, but that topic's partitions are 0 to {}. Mend the list.",
                count - 1
            ))),
        }
    }
}

//! Which subjects belong to a topic, and in which of the registry's contexts they lie.
//!
//! Each context numbers its schemas by itself, so an id means nothing without one. A subject outside the
//! default context is listed with a prefix, as in `:.staging:orders-value`.

use std::collections::BTreeSet;

use tidemark_protocol::{Error, Result};

use super::config::Strategy;
use crate::payload::MessagePart;

/// The subjects of a topic's keys or values.
pub(super) struct Subjects {
    /// The context's prefix, which is empty for the default context.
    pub(super) context: String,
    /// The subjects' names, each with the context's prefix.
    pub(super) names: Vec<String>,
}

impl Subjects {
    /// `listed` is every subject of the registry.
    pub(super) fn of(topic: &str, part: MessagePart, strategy: Strategy, listed: &[String]) -> Result<Self> {
        let key_subject = format!("{topic}-key");
        let is_value_subject = |name: &str| match (strategy, name.rsplit_once('-')) {
            (Strategy::Topic, Some(parts)) => parts == (topic, "value"),
            // A record's name has no hyphen, which tells the subjects of `orders` from those of `orders-eu`.
            (Strategy::TopicRecord, Some((prefix, record))) => prefix == topic && record != "key",
            _ => false,
        };
        let contexts_with = |is_wanted: &dyn Fn(&str) -> bool| -> BTreeSet<&str> {
            let subjects = listed.iter().map(|subject| split_context(subject));
            subjects
                .filter(|(_, name)| is_wanted(name))
                .map(|(context, _)| context)
                .collect()
        };
        let mut contexts = contexts_with(&is_value_subject);
        if contexts.is_empty() && part == MessagePart::Key {
            contexts = contexts_with(&|name| name == key_subject);
        }
        // Like Confluent's consumers, prefer the default context.
        let context = contexts.first().copied().unwrap_or_default();
        if !context.is_empty() && contexts.len() > 1 {
            let names: Vec<_> = contexts.iter().map(|context| context.trim_matches(':')).collect();
            return Err(Error::config(format!(
                "The schema registry has subjects for {topic} in the contexts {}, and a schema id does not \
                 say which it is from. Name the producers' context by ending `schema_registry_url` like \
                 /contexts/{}.",
                names.join(", "),
                names[0]
            )));
        }
        let names = if part == MessagePart::Key || matches!(strategy, Strategy::Topic) {
            vec![format!("{context}{topic}-{}", part.name())]
        } else {
            let is_own = |subject: &&String| {
                split_context(subject).0 == context && is_value_subject(split_context(subject).1)
            };
            listed.iter().filter(is_own).cloned().collect()
        };
        Ok(Self {
            context: context.to_owned(),
            names,
        })
    }
}

/// The full name of a subject that a schema of `parent` refers to. The default context is the parent's.
pub(super) fn resolve_reference(parent: &str, reference: &str) -> String {
    if split_context(reference).0.is_empty() {
        format!("{}{reference}", split_context(parent).0)
    } else {
        reference.to_owned()
    }
}

/// A subject's context prefix and its name.
fn split_context(subject: &str) -> (&str, &str) {
    if let Some(rest) = subject.strip_prefix(":.")
        && let Some((_, name)) = rest.split_once(':')
    {
        return subject.split_at(subject.len() - name.len());
    }
    ("", subject)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(part: MessagePart, strategy: Strategy, listed: &[&str]) -> Result<Vec<String>> {
        let listed: Vec<_> = listed.iter().map(|subject| (*subject).to_owned()).collect();
        Subjects::of("t", part, strategy, &listed).map(|subjects| subjects.names)
    }

    #[test]
    fn a_topics_context_is_the_default_one_or_the_only_one_with_its_values() {
        assert_eq!(
            names(MessagePart::Value, Strategy::Topic, &[":.a:t-value", "t-value"]).unwrap(),
            ["t-value"]
        );
        assert_eq!(
            names(MessagePart::Key, Strategy::Topic, &[":.a:t-key", "t-value"]).unwrap(),
            ["t-key"]
        );
        assert_eq!(
            names(MessagePart::Key, Strategy::Topic, &[":.a:t-value", "t-key"]).unwrap(),
            [":.a:t-key"]
        );
        assert_eq!(
            names(MessagePart::Key, Strategy::Record, &[":.a:t-key"]).unwrap(),
            [":.a:t-key"]
        );
        let listed = [":.a:t-Paid", ":.a:t-key", ":.a:t-eu-Paid", ":.b:u-Paid"];
        assert_eq!(
            names(MessagePart::Value, Strategy::TopicRecord, &listed).unwrap(),
            [":.a:t-Paid"]
        );
        let error = names(
            MessagePart::Value,
            Strategy::Topic,
            &[":.a:t-value", ":.b:t-value"],
        )
        .unwrap_err();
        assert!(error.to_string().contains("/contexts/.a"), "{error}");
    }

    #[test]
    fn a_reference_stays_in_its_parents_context_unless_it_names_one() {
        assert_eq!(resolve_reference(":.a:t-value", "city"), ":.a:city");
        assert_eq!(resolve_reference(":.a:t-value", ":.b:city"), ":.b:city");
        assert_eq!(resolve_reference("t-value", "a:city"), "a:city");
    }
}

//! What is kept of an entry in dbt's files. It has none of the fields that each `dbt parse` rewrites.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

type Text = Option<Box<str>>;

/// A model, a source, a seed, a snapshot, an exposure, a test or a group.
#[derive(Deserialize, Hash)]
pub(crate) struct Node {
    pub(crate) resource_type: Box<str>,
    pub(crate) name: Box<str>,
    pub(crate) package_name: Text,
    pub(crate) description: Text,
    pub(crate) database: Text,
    pub(crate) schema: Text,
    pub(crate) alias: Text,
    /// A source's alias.
    pub(crate) identifier: Text,
    pub(crate) original_file_path: Text,
    pub(crate) language: Text,
    pub(crate) checksum: Option<Checksum>,
    pub(crate) config: Option<Config>,
    pub(crate) tags: Option<Vec<Box<str>>>,
    #[serde(default)]
    pub(crate) meta: Free,
    #[serde(default)]
    pub(crate) columns: Values<Column>,
    pub(crate) depends_on: Option<Dependencies>,
    pub(crate) group: Text,
    pub(crate) access: Text,
    #[serde(default)]
    pub(crate) version: Free,
    pub(crate) source_name: Text,
    pub(crate) loader: Text,
    pub(crate) owner: Option<Owner>,
    #[serde(rename = "type")]
    pub(crate) exposure_type: Text,
    pub(crate) label: Text,
    pub(crate) maturity: Text,
    pub(crate) url: Text,
    pub(crate) attached_node: Text,
    pub(crate) column_name: Text,
    pub(crate) test_metadata: Option<Box<GenericTest>>,
    /// These are filled in from other entries.
    #[serde(skip)]
    pub(crate) tests: Vec<Test>,
    #[serde(skip)]
    pub(crate) relation: Option<Relation>,
}

impl Node {
    /// Whether it only stands for a model of another project. dbt too tells that by the lack of a file.
    pub(crate) fn is_stub(&self) -> bool {
        &*self.resource_type == "model" && self.original_file_path.as_deref() == Some("")
    }

    /// dbt 2.0 leaves out a seed's.
    pub(crate) fn materialization(&self) -> Option<&str> {
        let configured = self
            .config
            .as_ref()
            .and_then(|config| config.materialized.as_deref());
        configured.or((&*self.resource_type == "seed").then_some("seed"))
    }
}

#[derive(Deserialize, Hash)]
#[serde(untagged)]
pub(crate) enum Checksum {
    OfFile { checksum: Text },
    OfUnitTest(Text),
}

impl Checksum {
    pub(crate) fn text(&self) -> Option<&str> {
        let (Self::OfFile { checksum } | Self::OfUnitTest(checksum)) = self;
        checksum.as_deref()
    }
}

#[derive(Deserialize, Hash)]
pub(crate) struct Config {
    pub(crate) materialized: Text,
    pub(crate) severity: Text,
    #[serde(default)]
    pub(crate) meta: Free,
}

#[derive(Deserialize, Hash)]
pub(crate) struct Dependencies {
    #[serde(default)]
    pub(crate) nodes: Vec<Box<str>>,
    /// Those that are models of other projects, once they are taken out of `nodes`.
    #[serde(skip)]
    pub(crate) foreign: Box<[Box<str>]>,
}

#[derive(Clone, Deserialize, Hash)]
pub(crate) struct Owner {
    pub(crate) name: Text,
    /// One address, or a list.
    #[serde(default)]
    pub(crate) email: Free,
}

#[derive(Deserialize, Hash)]
pub(crate) struct GenericTest {
    pub(crate) name: Box<str>,
    #[serde(default)]
    pub(crate) kwargs: Free,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Test {
    pub(crate) name: Box<str>,
    pub(crate) kind: Box<str>,
    pub(crate) column: Text,
    pub(crate) severity: Text,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
pub(crate) struct Column {
    pub(crate) name: Box<str>,
    pub(crate) description: Text,
    pub(crate) data_type: Text,
    pub(crate) tags: Option<Box<[Box<str>]>>,
    pub(crate) meta: Free,
}

/// A column in the catalog. One in the manifest may have these keys too, as the user's own.
#[derive(Deserialize)]
pub(crate) struct BuiltColumn {
    pub(crate) name: Box<str>,
    pub(crate) comment: Text,
    #[serde(rename = "type")]
    pub(crate) data_type: Text,
    pub(crate) index: u32,
}

/// An entry of the catalog.
#[derive(Deserialize)]
pub(crate) struct Described {
    pub(crate) metadata: Relation,
    pub(crate) columns: Values<BuiltColumn>,
}

#[derive(Deserialize, Hash)]
pub(crate) struct Relation {
    #[serde(rename = "type")]
    pub(crate) kind: Text,
    pub(crate) owner: Text,
    pub(crate) comment: Text,
}

/// Any JSON. Most is empty, and then takes no room.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Free(Option<Box<Value>>);

impl Free {
    pub(crate) fn get(&self) -> &Value {
        self.0.as_deref().unwrap_or(&Value::Null)
    }
}

impl From<Value> for Free {
    fn from(value: Value) -> Self {
        let is_empty = value.is_null() || value.as_object().is_some_and(|fields| fields.is_empty());
        Self((!is_empty).then(|| Box::new(value)))
    }
}

impl Hash for Free {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.get().hash(state);
    }
}

/// The values of an object, in order.
#[derive(Default, Hash)]
pub(crate) struct Values<T>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Values<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collector<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Collector<T> {
            type Value = Values<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Values<T>, A::Error> {
                let mut values = Vec::new();
                while let Some((IgnoredAny, value)) = map.next_entry()? {
                    values.push(value);
                }
                values.shrink_to_fit();
                Ok(Values(values))
            }
        }
        deserializer.deserialize_map(Collector(PhantomData))
    }
}

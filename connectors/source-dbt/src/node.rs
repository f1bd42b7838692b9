//! The parts of a manifest or catalog entry that are kept.
//!
//! A node's hash is its version, so fields that every `dbt parse` rewrites must stay out of these structs.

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
    pub(crate) meta: AnyJson,
    #[serde(default)]
    pub(crate) columns: ObjectValues<Column>,
    pub(crate) depends_on: Option<Dependencies>,
    pub(crate) group: Text,
    pub(crate) access: Text,
    #[serde(default)]
    pub(crate) version: AnyJson,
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
    /// Filled in from the manifest's test nodes.
    #[serde(skip)]
    pub(crate) tests: Vec<Test>,
    /// Filled in from the catalog.
    #[serde(skip)]
    pub(crate) relation: Option<Relation>,
}

impl Node {
    /// Whether this node only stands for a model of another project. dbt also detects that by the empty path.
    pub(crate) fn is_stub(&self) -> bool {
        &*self.resource_type == "model" && self.original_file_path.as_deref() == Some("")
    }

    /// dbt 2.0 omits the materialization of a seed, so it is filled in.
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
    pub(crate) meta: AnyJson,
}

#[derive(Deserialize, Hash)]
pub(crate) struct Dependencies {
    #[serde(default)]
    pub(crate) nodes: Vec<Box<str>>,
    /// The dependencies that are models of other projects. They are not in `nodes`.
    #[serde(skip)]
    pub(crate) foreign: Box<[Box<str>]>,
}

#[derive(Clone, Deserialize, Hash)]
pub(crate) struct Owner {
    pub(crate) name: Text,
    /// One address, or a list.
    #[serde(default)]
    pub(crate) email: AnyJson,
}

#[derive(Deserialize, Hash)]
pub(crate) struct GenericTest {
    pub(crate) name: Box<str>,
    #[serde(default)]
    pub(crate) kwargs: AnyJson,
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
    pub(crate) meta: AnyJson,
}

/// Separate from `Column`, because a manifest column may have user-defined keys with these names.
#[derive(Deserialize)]
pub(crate) struct CatalogColumn {
    pub(crate) name: Box<str>,
    pub(crate) comment: Text,
    #[serde(rename = "type")]
    pub(crate) data_type: Text,
    pub(crate) index: u32,
}

#[derive(Deserialize)]
pub(crate) struct CatalogEntry {
    pub(crate) metadata: Relation,
    pub(crate) columns: ObjectValues<CatalogColumn>,
}

#[derive(Deserialize, Hash)]
pub(crate) struct Relation {
    #[serde(rename = "type")]
    pub(crate) kind: Text,
    pub(crate) owner: Text,
    pub(crate) comment: Text,
}

/// Any JSON value. Most are null or `{}`, and those need no allocation.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct AnyJson(Option<Box<Value>>);

impl AnyJson {
    pub(crate) fn get(&self) -> &Value {
        self.0.as_deref().unwrap_or(&Value::Null)
    }
}

impl From<Value> for AnyJson {
    fn from(value: Value) -> Self {
        let is_empty = value.is_null() || value.as_object().is_some_and(|fields| fields.is_empty());
        Self((!is_empty).then(|| Box::new(value)))
    }
}

impl Hash for AnyJson {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.get().hash(state);
    }
}

/// The values of an object, in order.
#[derive(Default, Hash)]
pub(crate) struct ObjectValues<T>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ObjectValues<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collector<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Collector<T> {
            type Value = ObjectValues<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<ObjectValues<T>, A::Error> {
                let mut values = Vec::new();
                while let Some((IgnoredAny, value)) = map.next_entry()? {
                    values.push(value);
                }
                values.shrink_to_fit();
                Ok(ObjectValues(values))
            }
        }
        deserializer.deserialize_map(Collector(PhantomData))
    }
}

//! A table as the REST API describes it. The model in `gcp_bigquery_client` is not used, because it lacks
//! RANGE columns and keys.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tidemark_protocol::{StreamId, json};
use tidemark_table::{Column, Privacy, PrivateColumns, QueryStream};

use crate::field::{Field, Kind};
use crate::jobs::DryRun;
use crate::quote;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TableId {
    pub(crate) project_id: String,
    pub(crate) dataset_id: String,
    pub(crate) table_id: String,
}

impl TableId {
    /// The table's REST path, relative to its project.
    pub(crate) fn path(&self) -> [&str; 4] {
        ["datasets", &self.dataset_id, "tables", &self.table_id]
    }

    pub(crate) fn stream(&self) -> StreamId {
        StreamId::new(&self.dataset_id, &self.table_id)
    }

    pub(crate) fn quoted(&self) -> String {
        quote::name(&format!(
            "{}.{}.{}",
            self.project_id, self.dataset_id, self.table_id
        ))
    }
}

/// A table or a view. The API sends 64-bit numbers as strings, which [`number`] parses.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Table {
    #[serde(rename = "tableReference")]
    pub(crate) id: TableId,
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    schema: Schema,
    pub(crate) location: Option<String>,
    pub(crate) creation_time: Option<String>,
    pub(crate) last_modified_time: Option<String>,
    pub(crate) num_rows: Option<String>,
    pub(crate) num_bytes: Option<String>,
    pub(crate) time_partitioning: Option<TimePartitioning>,
    pub(crate) range_partitioning: Option<RangePartitioning>,
    #[serde(default)]
    pub(crate) require_partition_filter: bool,
    streaming_buffer: Option<IgnoredAny>,
    max_staleness: Option<IgnoredAny>,
    biglake_configuration: Option<IgnoredAny>,
    #[serde(default)]
    pub(crate) view: serde_json::Value,
    #[serde(default)]
    table_constraints: serde_json::Value,
    /// Set if this is the result of a stream's `query`.
    #[serde(skip)]
    pub(crate) query: Option<QueryStream>,
}

#[derive(Default, Deserialize)]
pub(crate) struct Schema {
    #[serde(default)]
    pub(crate) fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TimePartitioning {
    /// `None` if the table is partitioned by ingestion time.
    pub(crate) field: Option<String>,
    #[serde(default)]
    pub(crate) require_partition_filter: bool,
}

#[derive(Deserialize)]
pub(crate) struct RangePartitioning {
    pub(crate) field: String,
    pub(crate) range: PartitionRange,
}

#[derive(Deserialize)]
pub(crate) struct PartitionRange {
    pub(crate) interval: String,
}

impl Table {
    pub(crate) fn of_query(query: &QueryStream, project: &str, described: DryRun) -> Self {
        Self {
            id: TableId {
                project_id: project.to_owned(),
                dataset_id: query.id.namespace.clone().unwrap_or_default(),
                table_id: query.id.name.clone(),
            },
            schema: Schema {
                fields: described.fields,
            },
            location: described.location,
            view: serde_json::json!({"query": query.sql}),
            query: Some(query.clone()),
            ..Self::default()
        }
    }

    /// What follows `FROM` in a query of the rows.
    pub(crate) fn sql_source(&self) -> String {
        match &self.query {
            Some(query) => query.subquery(),
            None => self.id.quoted(),
        }
    }

    pub(crate) fn fields(&self) -> &[Field] {
        &self.schema.fields
    }

    /// The index of a column. BigQuery's column names are case-insensitive.
    pub(crate) fn column_index(&self, name: &str) -> Option<usize> {
        self.fields()
            .iter()
            .position(|field| field.name.eq_ignore_ascii_case(name))
    }

    /// Whether BigQuery stores the rows itself, so that a read session can serve them.
    pub(crate) fn is_stored(&self) -> bool {
        matches!(self.kind.as_str(), "TABLE" | "SNAPSHOT")
    }

    /// Whether every write to the table updates its modified time.
    pub(crate) fn shows_writes(&self) -> bool {
        self.is_stored()
            && self.streaming_buffer.is_none()
            && self.max_staleness.is_none()
            && self.biglake_configuration.is_none()
    }

    /// The table in the model that the SQL sources share.
    pub(crate) fn to_common(&self, private: &PrivateColumns) -> tidemark_table::Table {
        let column = |field: &Field| Column {
            name: field.name.clone(),
            ordering: format!("{:?}", field.kind),
            column_type: field.column_type(),
            cursor: field.cursor(),
            is_nullable: field.is_nullable(),
            may_be_nulled: field.kind == Kind::Float,
            is_readable: true,
            privacy: Privacy::Plain,
        };
        let key = json::items(&self.table_constraints["primaryKey"]["columns"]);
        let mut common = tidemark_table::Table {
            id: self
                .query
                .as_ref()
                .map_or_else(|| self.id.stream(), |query| query.id.clone()),
            is_derived: !self.is_stored(),
            columns: self.fields().iter().map(column).collect(),
            primary_key: key
                .map(|name| self.column_index(name.as_str()?))
                .collect::<Option<_>>()
                .unwrap_or_default(),
            paging_key: Vec::new(),
            has_unstable_paging_key: false,
        };
        private.apply(&mut common);
        common
    }
}

/// Parses a 64-bit number that the API sent as a string.
pub(crate) fn number(text: &Option<String>) -> Option<u64> {
    text.as_ref()?.parse().ok()
}

//! Reads the manifest and the catalog into nodes, each with its tests, owner and columns.
//!
//! A truncated file, or a file of another kind, is an error. So a node that is missing from a file that was
//! read successfully really has been deleted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;

use serde::Deserialize;
use tidemark_protocol::Result;

use crate::artifact::{Artifact, Input};
use crate::node::{CatalogColumn, CatalogEntry, Column, Node, Test};
use crate::scanner::{ScanError, Scanner};

const ASSET_TYPES: [&str; 5] = ["model", "source", "seed", "snapshot", "exposure"];

/// Keyed by dbt's `unique_id`.
pub(crate) type Nodes = BTreeMap<String, Box<Node>>;

#[derive(Deserialize)]
struct Metadata {
    dbt_schema_version: String,
    project_name: Option<String>,
}

impl Metadata {
    fn read(scanner: &mut Scanner<Input>, kind: &str) -> Result<Self, ScanError> {
        let metadata: Self = scanner.value()?;
        if metadata.dbt_schema_version.contains(&format!("/{kind}/")) {
            Ok(metadata)
        } else {
            Err(ScanError::Invalid(format!(
                "its schema is {}",
                metadata.dbt_schema_version
            )))
        }
    }
}

/// Checks that a file is of the expected kind, and returns its project's name. dbt writes the metadata first,
/// so normally only the start of the file is read.
pub(crate) async fn project_name(artifact: &Artifact) -> Result<Option<String>> {
    let kind = artifact.key;
    let scan = move |scanner: &mut Scanner<Input>| {
        let mut metadata = None;
        scanner.members(|scanner, key| {
            if key == "metadata" {
                metadata = Some(Metadata::read(scanner, kind)?);
                return Ok(ControlFlow::Break(()));
            }
            scanner.skip()?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(metadata.ok_or_else(|| missing_section("metadata"))?.project_name)
    };
    artifact.scan(scan).await
}

/// Reads a whole file, which must have the `required` sections. `section` must consume or skip each section.
fn read_sections(
    scanner: &mut Scanner<Input>,
    kind: &str,
    project: Option<&str>,
    required: &[&str],
    mut section: impl FnMut(&mut Scanner<Input>, &str) -> Result<(), ScanError>,
) -> Result<(), ScanError> {
    let mut missing = [&["metadata"], required].concat();
    scanner.members(|scanner, name| {
        missing.retain(|required| *required != name);
        if name != "metadata" {
            section(scanner, name)?;
        } else if let Some(found) = Metadata::read(scanner, kind)?.project_name
            && project.is_some_and(|expected| expected != found)
        {
            // The file was replaced after the run began.
            return Err(ScanError::Invalid(format!(
                "it now belongs to the project {found}"
            )));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    match missing.first() {
        Some(name) => Err(missing_section(name)),
        None => scanner.end(),
    }
}

fn missing_section(section: &str) -> ScanError {
    ScanError::Invalid(format!("it has no `{section}`"))
}

/// Reads the manifest's nodes that are assets. Tests and group owners are attached to the nodes they apply
/// to.
pub(crate) fn read_nodes(scanner: &mut Scanner<Input>, project: &str) -> Result<Nodes, ScanError> {
    let mut nodes = Nodes::new();
    let mut tests = Vec::new();
    let mut group_owners = HashMap::new();
    let mut add = |id: &str, node: Box<Node>| match &*node.resource_type {
        "test" | "unit_test" => tests.extend(test_by_node(*node)),
        "group" => {
            group_owners.insert(node.name, node.owner);
        }
        kind if ASSET_TYPES.contains(&kind) => {
            nodes.insert(id.to_owned(), node);
        }
        _ => {}
    };
    read_sections(
        scanner,
        "manifest",
        Some(project),
        &["nodes", "sources", "exposures"],
        |scanner, name| match name {
            "nodes" | "sources" | "exposures" | "groups" | "unit_tests" => scanner.entries(&mut add),
            _ => scanner.skip(),
        },
    )?;
    for (id, test) in tests {
        if let Some(node) = nodes.get_mut(&*id) {
            node.tests.push(test);
        }
    }
    for node in nodes.values_mut() {
        if node.owner.is_none()
            && let Some(group) = &node.group
        {
            node.owner = group_owners.get(group).cloned().flatten();
        }
        // dbt's partial parse and full parse order these differently, which must not count as a change.
        node.tests.sort();
        if let Some(tags) = &mut node.tags {
            tags.sort();
        }
        if let Some(depends_on) = &mut node.depends_on {
            depends_on.nodes.sort();
            depends_on.nodes.dedup();
        }
    }
    Ok(nodes)
}

/// Removes the stubs that stand for other projects' models, and returns their ids. Dependencies on them move
/// to `Dependencies::foreign`.
pub(crate) fn remove_stubs(nodes: &mut Nodes) -> BTreeSet<String> {
    let stubs: BTreeSet<_> = nodes
        .extract_if(.., |_, node| node.is_stub())
        .map(|(id, _)| id)
        .collect();
    for depends_on in nodes.values_mut().filter_map(|node| node.depends_on.as_mut()) {
        depends_on.foreign = depends_on
            .nodes
            .extract_if(.., |id| stubs.contains(&**id))
            .collect();
    }
    stubs
}

/// Pairs a test with the id of each node that it tests.
fn test_by_node(node: Node) -> Vec<(Box<str>, Test)> {
    let mut ids = node
        .depends_on
        .map(|depends_on| depends_on.nodes)
        .unwrap_or_default();
    ids.sort();
    ids.dedup();
    let kind = match (node.test_metadata, node.attached_node) {
        (Some(generic), Some(id)) => {
            ids = vec![id];
            generic.name
        }
        // A test of a source names that source only in an argument, as `source('raw', 'orders')`.
        (Some(generic), None) => {
            let argument = generic.kwargs.get()["model"].as_str().unwrap_or_default();
            let quoted: Vec<_> = argument.split('\'').skip(1).step_by(2).collect();
            if !quoted.is_empty() {
                let suffix = format!(".{}", quoted.join("."));
                ids.retain(|id| id.ends_with(&suffix));
            }
            generic.name
        }
        (None, _) if &*node.resource_type == "test" => "singular".into(),
        (None, _) => "unit".into(),
    };
    let severity = node
        .config
        .and_then(|config| config.severity)
        .map(|severity| severity.to_lowercase().into());
    let test = Test {
        name: node.name,
        kind,
        column: node.column_name,
        severity,
    };
    ids.into_iter().map(|id| (id, test.clone())).collect()
}

/// Merges the catalog into the nodes. A node gets the warehouse's columns in their order, followed by the
/// columns that are only documented.
pub(crate) fn add_catalog(scanner: &mut Scanner<Input>, mut nodes: Nodes) -> Result<Nodes, ScanError> {
    let mut add = |id: &str, entry: CatalogEntry| {
        let Some(node) = nodes.get_mut(id) else { return };
        let mut documented = std::mem::take(&mut node.columns.0);
        let mut built = entry.columns.0;
        built.sort_by_key(|column| column.index);
        node.columns.0 = built
            .into_iter()
            .map(|built| merge_column(built, &mut documented))
            .collect();
        node.columns.0.append(&mut documented);
        node.relation = Some(entry.metadata);
    };
    read_sections(
        scanner,
        "catalog",
        None,
        &["nodes", "sources"],
        |scanner, name| match name {
            "nodes" | "sources" => scanner.entries(&mut add),
            "errors" => {
                let errors: Option<Vec<String>> = scanner.value()?;
                match errors.unwrap_or_default().first() {
                    Some(error) => Err(ScanError::Incomplete(error.clone())),
                    None => Ok(()),
                }
            }
            _ => scanner.skip(),
        },
    )?;
    Ok(nodes)
}

/// Combines a warehouse column with its documentation, which is removed from `documented`.
fn merge_column(built: CatalogColumn, documented: &mut Vec<Column>) -> Column {
    // Some warehouses fold names to upper case.
    let is_same = |column: &Column| {
        column
            .name
            .trim_matches(['"', '`'])
            .eq_ignore_ascii_case(&built.name)
    };
    let mut column = match documented.iter().position(is_same) {
        Some(index) => documented.remove(index),
        None => Column {
            name: built.name,
            ..Column::default()
        },
    };
    column.description = column
        .description
        .filter(|text| !text.is_empty())
        .or(built.comment);
    column.data_type = built.data_type.or(column.data_type);
    column
}

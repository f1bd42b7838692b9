//! Reads the manifest and the catalog into nodes, each with its tests, owner and columns.
//!
//! A file that is cut short or is of another kind is an error, so a node that it lacks is really gone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use tidemark_protocol::Result;

use crate::artifact::{Artifact, Text};
use crate::node::{BuiltColumn, Column, Described, Node, Test};
use crate::scanner::{Fault, Scanner};

const ASSET_TYPES: [&str; 5] = ["model", "source", "seed", "snapshot", "exposure"];

/// By `unique_id`.
pub(crate) type Nodes = BTreeMap<String, Box<Node>>;

#[derive(Deserialize)]
struct Metadata {
    dbt_schema_version: String,
    project_name: Option<String>,
}

impl Metadata {
    fn read(scanner: &mut Scanner<Text>, kind: &str) -> Result<Self, Fault> {
        let metadata: Self = scanner.value()?;
        if metadata.dbt_schema_version.contains(&format!("/{kind}/")) {
            Ok(metadata)
        } else {
            Err(Fault::Invalid(format!(
                "its schema is {}",
                metadata.dbt_schema_version
            )))
        }
    }
}

/// Checks that a file is of its kind, and gives the project's name. dbt writes that first.
pub(crate) async fn project(artifact: &Artifact) -> Result<Option<String>> {
    let kind = artifact.key;
    let scan = move |scanner: &mut Scanner<Text>| {
        let mut metadata = None::<Metadata>;
        scanner.members(|scanner, key| {
            match key.as_str() {
                "metadata" => metadata = Some(Metadata::read(scanner, kind)?),
                _ => scanner.skip()?,
            }
            Ok(metadata.is_none())
        })?;
        Ok(metadata.ok_or_else(|| lacks("metadata"))?.project_name)
    };
    artifact.scan(scan).await
}

/// Walks a whole file, which must have the `required` sections. `section` takes or skips each one.
fn sections(
    scanner: &mut Scanner<Text>,
    kind: &str,
    project: Option<&str>,
    required: &[&str],
    mut section: impl FnMut(&mut Scanner<Text>, &str) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut missing = [&["metadata"], required].concat();
    scanner.members(|scanner, name| {
        missing.retain(|required| *required != name);
        match name.as_str() {
            // The file may have been replaced since the run began.
            "metadata" => match Metadata::read(scanner, kind)?.project_name.zip(project) {
                Some((found, own)) if found != own => {
                    return Err(Fault::Invalid(format!("it is now that of the project {found}")));
                }
                _ => {}
            },
            name => section(scanner, name)?,
        }
        Ok(true)
    })?;
    missing
        .first()
        .map_or_else(|| scanner.end(), |name| Err(lacks(name)))
}

fn lacks(section: &str) -> Fault {
    Fault::Invalid(format!("it has no `{section}`"))
}

pub(crate) fn nodes(scanner: &mut Scanner<Text>, project: &str) -> Result<Nodes, Fault> {
    let (mut nodes, mut tests, mut owners) = (Nodes::new(), Vec::new(), HashMap::new());
    let mut add = |id, node: Box<Node>| match &*node.resource_type {
        "test" | "unit_test" => tests.extend(tested(*node)),
        "group" => drop(owners.insert(node.name, node.owner)),
        kind if ASSET_TYPES.contains(&kind) => drop(nodes.insert(id, node)),
        _ => {}
    };
    sections(
        scanner,
        "manifest",
        Some(project),
        &["nodes", "sources", "exposures"],
        |scanner, name| match name {
            "nodes" | "sources" | "exposures" | "groups" | "unit_tests" => scanner.each(&mut add),
            _ => scanner.skip(),
        },
    )?;
    for (id, test) in tests {
        if let Some(node) = nodes.get_mut(&*id) {
            node.tests.push(test);
        }
    }
    for node in nodes.values_mut() {
        node.owner = node
            .owner
            .take()
            .or_else(|| owners.get(node.group.as_ref()?)?.clone());
        // A partial parse gives these in another order than a full one.
        node.tests.sort();
        node.tags.iter_mut().for_each(|tags| tags.sort());
        if let Some(depends_on) = &mut node.depends_on {
            depends_on.nodes.sort();
            depends_on.nodes.dedup();
        }
    }
    Ok(nodes)
}

/// Takes out the stubs of other projects' models, marks the dependencies on them, and gives their ids.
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

/// A test, once for each node that it is a test of.
fn tested(node: Node) -> Vec<(Box<str>, Test)> {
    let mut ids = node
        .depends_on
        .map(|depends_on| depends_on.nodes)
        .unwrap_or_default();
    ids.sort();
    ids.dedup();
    let kind = match (&node.test_metadata, node.attached_node) {
        (Some(generic), Some(id)) => {
            ids = vec![id];
            generic.name.clone()
        }
        // A source's test names it only in an argument, as `source('raw', 'orders')`.
        (Some(generic), None) => {
            let names: Vec<_> = generic.kwargs.get()["model"]
                .as_str()
                .unwrap_or_default()
                .split('\'')
                .skip(1)
                .step_by(2)
                .collect();
            ids.retain(|id| id.ends_with(&format!(".{}", names.join("."))) || names.is_empty());
            generic.name.clone()
        }
        (None, _) => if &*node.resource_type == "test" {
            "singular"
        } else {
            "unit"
        }
        .into(),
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

/// Gives each node the warehouse's columns, in their order, and then those that are only documented.
pub(crate) fn add_catalog(scanner: &mut Scanner<Text>, mut nodes: Nodes) -> Result<Nodes, Fault> {
    let mut add = |id: String,
                   Described {
                       metadata,
                       columns: mut built,
                   }: Described| {
        let Some(node) = nodes.get_mut(&id) else { return };
        let mut documented = std::mem::take(&mut node.columns.0);
        built.0.sort_by_key(|column| column.index);
        let mut columns: Vec<_> = built
            .0
            .into_iter()
            .map(|built| merged(built, &mut documented))
            .collect();
        columns.append(&mut documented);
        (node.columns.0, node.relation) = (columns, Some(metadata));
    };
    sections(
        scanner,
        "catalog",
        None,
        &["nodes", "sources"],
        |scanner, name| match name {
            "nodes" | "sources" => scanner.each(&mut add),
            "errors" => {
                if let Some(error) = scanner
                    .value::<Option<Vec<String>>>()?
                    .unwrap_or_default()
                    .first()
                {
                    return Err(Fault::Incomplete(error.clone()));
                }
                Ok(())
            }
            _ => scanner.skip(),
        },
    )?;
    Ok(nodes)
}

/// A column of the warehouse, with its documentation, which is taken out of `documented`.
fn merged(built: BuiltColumn, documented: &mut Vec<Column>) -> Column {
    // Some warehouses fold names to upper case.
    let is_same = |own: &Column| {
        own.name
            .trim_matches(['"', '`'])
            .eq_ignore_ascii_case(&built.name)
    };
    let own = documented
        .iter()
        .position(is_same)
        .map(|place| documented.remove(place));
    let own = own.unwrap_or_else(|| Column {
        name: built.name,
        ..Column::default()
    });
    let description = own.description.filter(|text| !text.is_empty()).or(built.comment);
    Column {
        description,
        data_type: built.data_type.or(own.data_type),
        ..own
    }
}

//! The properties of a page that refers to pages and people. A page object holds at most 25 references.

use serde_json::{Value, json};

use super::Id;

const MAX_INLINE: usize = 25;

/// Each property's name, its id as Notion escapes it, and its type.
const PROPERTIES: [(&str, &str, &str); 5] = [
    ("Tasks", "%3Ea%2F%25", "relation"),
    ("Team", "team", "people"),
    ("Count", "count", "rollup"),
    ("Titles", "titles", "rollup"),
    ("Double", "double", "formula"),
];

/// The properties as members of a JSON object, each followed by a comma.
pub(super) fn inline(references: &[Id]) -> String {
    if references.is_empty() {
        return String::new();
    }
    let shown = &references[..references.len().min(MAX_INLINE)];
    let member = |(name, id, kind): (&str, &str, &str)| {
        let entries = shown.iter().map(|reference| entry(name, *reference));
        let value = match name {
            "Count" => count(shown.len()),
            "Double" => double(shown.len()),
            "Titles" => titles(
                entries
                    .map(|title| json!({"type": "title", "title": [title]}))
                    .collect(),
            ),
            _ => entries.collect(),
        };
        let mut property = json!({"id": id, "type": kind, kind: value});
        if kind == "relation" {
            property["has_more"] = (references.len() > MAX_INLINE).into();
        }
        format!(r#""{name}":{property},"#)
    };
    PROPERTIES.map(member).concat()
}

/// The property endpoint's reply for the references from `start` on. `None` for an unknown property.
pub(super) fn page(references: &[Id], escaped_id: &str, start: usize, size: usize) -> Option<Value> {
    let (name, id, kind) = PROPERTIES.into_iter().find(|(_, id, _)| *id == escaped_id)?;
    if kind == "formula" {
        return Some(
            json!({"object": "property_item", "id": id, "type": kind, kind: double(references.len())}),
        );
    }
    let item_kind = match name {
        "Titles" => "title",
        "Team" => "people",
        _ => "relation",
    };
    let item = |reference: &Id| {
        let value = entry(name, *reference);
        json!({"object": "property_item", "id": id, "type": item_kind, item_kind: value})
    };
    let results: Value = references.iter().skip(start).take(size).map(item).collect();
    let next = (start + size < references.len()).then(|| (start + size).to_string());
    let summary = match name {
        "Count" if next.is_some() => json!({"type": "incomplete", "incomplete": {}, "function": "count"}),
        "Count" => count(references.len()),
        "Titles" => titles(json!([])),
        _ => json!({}),
    };
    Some(json!({
        "object": "list", "results": results, "has_more": next.is_some(), "next_cursor": next,
        "type": "property_item", "property_item": {"id": id, "type": kind, kind: summary},
    }))
}

fn entry(property: &str, reference: Id) -> Value {
    let id = reference.to_string();
    match property {
        "Team" => json!({"object": "user", "id": id}),
        "Titles" => json!({"type": "text", "plain_text": id}),
        _ => json!({"id": id}),
    }
}

fn count(references: usize) -> Value {
    json!({"type": "number", "number": references, "function": "count"})
}

fn double(references: usize) -> Value {
    json!({"type": "number", "number": 2 * references})
}

fn titles(array: Value) -> Value {
    json!({"type": "array", "array": array, "function": "show_original"})
}

//! Compiles the text of a Protobuf schema, with the files that it imports.

use std::collections::HashMap;

use prost_reflect::FileDescriptor;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, UninterpretedOption};
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::{Compiler, Error};

use crate::registry::client::NamedSchema;

const ROOT: &str = "registered-schema.proto";

/// The files that a registry lets a schema import without a reference, besides Protobuf's own.
const BUILT_IN: &str = include_str!("built_in.txt");

/// The text of each file, by name.
struct Files(HashMap<String, String>);

pub(super) fn compile(text: &str, references: &[NamedSchema]) -> Result<FileDescriptor, String> {
    let mut files = HashMap::new();
    for reference in references {
        files.insert(reference.name.clone(), reference.text.clone());
    }
    files.insert(ROOT.to_owned(), text.to_owned());
    let mut compiler = Compiler::with_file_resolver(Files(files));
    compiler.open_file(ROOT).map_err(|error| error.to_string())?;
    compiler
        .descriptor_pool()
        .get_file_by_name(ROOT)
        .ok_or_else(|| "it is empty".into())
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        let text = self.0.get(name).cloned().or_else(|| built_in(name));
        let file = File::from_source(name, &text.ok_or_else(|| Error::file_not_found(name))?)?;
        let mut file = file.file_descriptor_proto().clone();
        // Custom options are removed: they do not affect the encoding, and Confluent's differ by release.
        file.service.clear();
        file.options = None;
        file.message_type.iter_mut().for_each(strip_message_options);
        file.enum_type.iter_mut().for_each(strip_enum_options);
        Ok(file.into())
    }
}

/// Each file in [`BUILT_IN`] follows a line with `# ` and its name.
fn built_in(name: &str) -> Option<String> {
    let mut files = BUILT_IN.split("\n# ").filter_map(|file| file.split_once('\n'));
    let (_, body) = files.find(|(file_name, _)| *file_name == name)?;
    let package = name.rsplit_once('/')?.0.replace('/', ".");
    Some(format!("syntax = \"proto3\"; package {package}; {body}"))
}

fn strip_message_options(message: &mut DescriptorProto) {
    if let Some(options) = &mut message.options {
        options.uninterpreted_option.retain(is_standard);
    }
    for field in &mut message.field {
        field.options = None;
    }
    for oneof in &mut message.oneof_decl {
        oneof.options = None;
    }
    message.nested_type.iter_mut().for_each(strip_message_options);
    message.enum_type.iter_mut().for_each(strip_enum_options);
}

fn strip_enum_options(symbols: &mut EnumDescriptorProto) {
    if let Some(options) = &mut symbols.options {
        options.uninterpreted_option.retain(is_standard);
    }
    for symbol in &mut symbols.value {
        symbol.options = None;
    }
}

fn is_standard(option: &UninterpretedOption) -> bool {
    !option.name.iter().any(|part| part.is_extension)
}

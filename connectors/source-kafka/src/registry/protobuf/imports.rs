//! Compiles the text of a Protobuf schema, with the files that it imports.

use std::collections::HashMap;

use prost_reflect::FileDescriptor;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, UninterpretedOption};
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::{Compiler, Error};

use crate::registry::client::Document;

const ROOT: &str = "registered-schema.proto";

/// The files that a registry lets a schema import without a reference, besides Protobuf's own.
const BUILT_IN: &str = include_str!("built_in.txt");

struct Files(HashMap<String, String>);

pub(super) fn compile(text: &str, references: &[Document]) -> Result<FileDescriptor, String> {
    let references = references
        .iter()
        .map(|file| (file.name.clone(), file.text.clone()));
    let mut compiler =
        Compiler::with_file_resolver(Files(references.chain([(ROOT.into(), text.into())]).collect()));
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
        // Custom options say nothing of the encoding, and Confluent's own differ between its releases.
        file.service.clear();
        file.options = None;
        file.message_type.iter_mut().for_each(strip_message);
        file.enum_type.iter_mut().for_each(strip_enum);
        Ok(file.into())
    }
}

fn built_in(name: &str) -> Option<String> {
    let (_, body) = BUILT_IN
        .split("\n# ")
        .find_map(|file| file.split_once('\n').filter(|(own, _)| *own == name))?;
    let package = name.rsplit_once('/')?.0.replace('/', ".");
    Some(format!("syntax = \"proto3\"; package {package}; {body}"))
}

fn strip_message(message: &mut DescriptorProto) {
    message
        .options
        .iter_mut()
        .for_each(|options| options.uninterpreted_option.retain(is_standard));
    message.field.iter_mut().for_each(|field| field.options = None);
    message
        .oneof_decl
        .iter_mut()
        .for_each(|oneof| oneof.options = None);
    message.nested_type.iter_mut().for_each(strip_message);
    message.enum_type.iter_mut().for_each(strip_enum);
}

fn strip_enum(symbols: &mut EnumDescriptorProto) {
    symbols
        .options
        .iter_mut()
        .for_each(|options| options.uninterpreted_option.retain(is_standard));
    symbols.value.iter_mut().for_each(|symbol| symbol.options = None);
}

fn is_standard(option: &UninterpretedOption) -> bool {
    !option.name.iter().any(|part| part.is_extension)
}

//! Writes the Scala half's classes from the types of [`Request`] and [`Response`], so that the two cannot disagree.
//!
//! After a change to those types, run `UPDATE_SNAPSHOTS=1 cargo test -p unskew-plugin schema`.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use schemars::JsonSchema;
use serde_json::Value as Json;

use crate::{Request, Response};

const FILE: &str = "../../plugin/src/main/scala/unskew/spark/protocol/Messages.scala";
const HEADER: &str = "// Generated from the types in crates/unskew-plugin, which say what each field means. Do not edit.\n\
    // format: off\npackage unskew.spark.protocol\n";

/// A named type of the schema, and whether the Scala half writes that type, reads it, or both.
#[derive(Default)]
struct NamedType {
    schema: Json,
    is_written: bool,
    is_read: bool,
}

fn definitions_of<T: JsonSchema>() -> impl Iterator<Item = (String, Json)> {
    let mut root = schemars::schema_for!(T).to_value();
    let Json::Object(others) = root["$defs"].take() else { panic!("the root names other types") };
    others.into_iter().chain([(T::schema_name().into_owned(), root)])
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    words.next().into_iter().map(String::from).chain(words.map(pascal_case)).collect()
}

fn pascal_case(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// Returns the Scala type for a schema, and a Scala expression for the function that reads a value of that type.
fn type_of(schema: &Json) -> (String, String) {
    let wrapped = |class: &str, reader: &str, (inner, read): (String, String)| {
        (format!("{class}[{inner}]"), format!("Json.{reader}({read})"))
    };
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        // The name is qualified because an enum's variant may have the same name as the type that it holds.
        return (format!("unskew.spark.protocol.{name}"), format!("unskew.spark.protocol.{name}.read"));
    }
    if let Some([inner, _null]) = schema["anyOf"].as_array().map(Vec::as_slice) {
        return wrapped("Option", "option", type_of(inner));
    }
    if let Some([inner, _null]) = schema["type"].as_array().map(Vec::as_slice) {
        let mut required = schema.clone();
        required["type"] = inner.clone();
        return wrapped("Option", "option", type_of(&required));
    }
    let plain = match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("array"), _) => return wrapped("Seq", "seq", type_of(&schema["items"])),
        (Some("integer"), Some("int64" | "uint64")) => "Long",
        (Some("integer"), _) => "Int",
        (Some("number"), _) => "Double",
        (Some("boolean"), _) => "Boolean",
        (Some("string"), _) => "String",
        _ => panic!("no Scala type for {schema}"),
    };
    (plain.into(), format!("Json.{}", plain.to_lowercase()))
}

/// Returns three pieces of Scala for a case class: its parameters, the JSON that it writes, and the function that reads
/// it.
fn record(name: &str, schema: &Json) -> [String; 3] {
    let Some(fields) = schema["properties"].as_object() else {
        let (held, read) = type_of(schema);
        return [format!("value: {held}"), "value".into(), format!("{read}.andThen({name}(_))")];
    };
    let named = || fields.iter().map(|(field, schema)| (field, format!("`{}`", camel_case(field)), type_of(schema)));
    let parameters = named().map(|(_, parameter, (held, _))| format!("{parameter}: {held}")).join(", ");
    let written = named().map(|(field, parameter, _)| format!("\"{field}\" -> {parameter}")).join(", ");
    let read = named().map(|(field, _, (_, read))| format!("field(\"{field}\", {read})")).join(", ");
    [parameters, format!("Json.Record({written})"), format!("Json.record({})(field => {name}({read}))", fields.len())]
}

/// Returns the tag of each of an enum's variants, with the schema of the value that the variant holds.
fn variants(schema: &Json) -> Vec<(String, Option<&Json>)> {
    let tag = |name: &Json| (name.as_str().expect("a tag is text").to_owned(), None);
    match (schema["oneOf"].as_array(), schema["enum"].as_array(), schema["properties"].as_object()) {
        (Some(groups), ..) => groups.iter().flat_map(variants).collect(),
        (_, Some(names), _) => names.iter().map(tag).collect(),
        (.., Some(only)) => only.iter().map(|(name, held)| (name.clone(), Some(held))).collect(),
        _ => vec![tag(&schema["const"])],
    }
}

impl NamedType {
    fn in_scala(&self, name: &str) -> String {
        let writes =
            |json: String| if self.is_written { format!(" {{ def json: Any = {json} }}") } else { String::new() };
        let parent = if self.is_written { " extends Json.Message" } else { "" };
        let reader = |read: String| format!("  lazy val read: Json.Reader[{name}] = {read}\n");
        if self.schema["type"] == "object" {
            let [parameters, json, read] = record(name, &self.schema);
            let companion =
                if self.is_read { format!("object {name} {{\n{}}}\n", reader(read)) } else { String::new() };
            return format!("final case class {name}({parameters}){parent}{}\n{companion}", writes(json));
        }
        let (mut classes, mut cases) = (String::new(), String::new());
        for (tag, held) in variants(&self.schema) {
            let class = pascal_case(&tag);
            let (declared, json, read) = match held.map(|held| record(&class, held)) {
                None => (format!("case object {class}"), format!("\"{tag}\""), format!("_ => {class}")),
                Some([parameters, json, read]) => (
                    format!("final case class {class}({parameters})"),
                    format!("Json.Record(\"{tag}\" -> {json})"),
                    read,
                ),
            };
            classes += &format!("  {declared} extends unskew.spark.protocol.{name}{}\n", writes(json));
            cases += &format!("    case \"{tag}\" => {read}\n");
        }
        let read = if self.is_read { reader(format!("Json.variant[{name}] {{\n{cases}  }}")) } else { String::new() };
        format!("sealed trait {name}{parent}\nobject {name} {{\n{classes}{read}}}\n")
    }
}

fn scala_source() -> String {
    let mut all = BTreeMap::<String, NamedType>::new();
    for (name, schema) in definitions_of::<Request>() {
        all.insert(name, NamedType { schema, is_written: true, is_read: false });
    }
    for (name, schema) in definitions_of::<Response>() {
        all.entry(name).or_insert(NamedType { schema, ..NamedType::default() }).is_read = true;
    }
    [HEADER.to_owned()].into_iter().chain(all.iter().map(|(name, definition)| definition.in_scala(name))).join("\n")
}

#[test]
fn the_scala_classes_are_those_of_the_schema() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(FILE);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, scala_source()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == scala_source(), "run this test with UPDATE_SNAPSHOTS=1");
}

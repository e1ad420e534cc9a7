//! The built-in types, read once in each process from `table.txt`, which `tools/typegen` writes.
//!
//! | Line | Meaning |
//! |---|---|
//! | `kind API_VERSION KIND STRUCT` | A kind, and the struct that describes it |
//! | `type STRUCT [atomic]` | A struct, whose fields follow |
//! | `  NAME PRESENCE TYPE [OPTION]...` | A field. `TYPE` is a scalar or struct, after any `list:`, `map:` or `or:` |
//!
//! The options for server-side apply are `atomic`, `set` and `keys={"KEY":DEFAULT}`. Those for strategic merge patches
//! are `merge=KEY` and `replace`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::types::{Field, Link, List, ListType, Object, PatchStrategy, Presence, Scalar, Type};

static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("table.txt")));

struct Table {
    kinds: BTreeMap<(&'static str, &'static str), usize>,
    positions: BTreeMap<&'static str, usize>,
    structs: Vec<Type>,
}

pub(super) fn kind(api_version: &str, kind: &str) -> Option<Link> {
    let kinds: &BTreeMap<(&str, &str), usize> = &TABLE.kinds;
    kinds.get(&(api_version, kind)).copied().map(Link::BuiltIn)
}

pub(super) fn object_meta() -> Link {
    Link::BuiltIn(TABLE.positions["meta.v1.ObjectMeta"])
}

pub(super) fn type_at(position: usize) -> &'static Type {
    &TABLE.structs[position]
}

impl Table {
    fn parse(text: &'static str) -> Self {
        let lines: Vec<Vec<&str>> = text.lines().skip(1).map(|line| line.split(' ').collect()).collect();
        let positions = lines.iter().filter(|words| words[0] == "type").map(|words| words[1]).zip(0..).collect();
        let mut table = Self { kinds: BTreeMap::new(), positions, structs: Vec::new() };
        for words in &lines {
            match words[..] {
                ["kind", api_version, kind, name] => _ = table.kinds.insert((api_version, kind), table.positions[name]),
                ["type", name, ref options @ ..] => table.structs.push(Type::Object(Object {
                    name: name.rsplit('.').next().unwrap_or(name),
                    atomic: options.contains(&"atomic"),
                    ..Object::default()
                })),
                ["", "", name, presence, value, ref options @ ..] => {
                    let field = table.parse_field(presence, value, options);
                    if let Some(Type::Object(object)) = table.structs.last_mut() {
                        object.fields.insert(name.into(), field);
                    }
                }
                _ => unreachable!("the table has an unknown line: {words:?}"),
            }
        }
        table
    }

    fn parse_field(&self, presence: &str, value: &str, options: &[&'static str]) -> Field {
        let presence = match presence {
            "optional" => Presence::Optional,
            "nullable" => Presence::Nullable,
            "omitempty" => Presence::OmitEmpty,
            _ => Presence::Always,
        };
        let patch_strategy = match options.iter().find_map(|option| option.strip_prefix("merge=")) {
            Some(key) => PatchStrategy::Merge(key),
            None if options.contains(&"replace") => PatchStrategy::Replace,
            None => PatchStrategy::Default,
        };
        Field { value: self.parse_type(value, options), presence, patch_strategy }
    }

    fn parse_type(&self, text: &str, options: &[&str]) -> Link {
        let Some((container, inner)) = text.split_once(':') else { return self.named_type(text) };
        let inner = self.parse_type(inner, &[]);
        Link::from(match container {
            "list" => Type::List(List { item: inner, list_type: parse_list_type(options) }),
            "map" => Type::Object(Object {
                additional: Some(inner),
                atomic: options.contains(&"atomic"),
                ..Object::default()
            }),
            _ => Type::ObjectOr(inner),
        })
    }

    fn named_type(&self, name: &str) -> Link {
        Link::from(Type::Scalar(match name {
            "bool" => Scalar::Bool,
            "int32" => Scalar::Int32,
            "int64" => Scalar::Int64,
            "float64" => Scalar::Float,
            "string" => Scalar::String,
            "bytes" => Scalar::Bytes,
            "Time" => Scalar::Time,
            "MicroTime" => Scalar::MicroTime,
            "Quantity" => Scalar::Quantity,
            "IntOrString" => Scalar::IntOrString,
            "JSON" => return Type::Json.into(),
            _ => return Link::BuiltIn(self.positions[name]),
        }))
    }
}

fn parse_list_type(options: &[&str]) -> ListType {
    match options.iter().find_map(|option| option.strip_prefix("keys=")) {
        Some(keys) => ListType::Map(serde_json::from_str(keys).expect("the table's keys are a JSON object")),
        None if options.contains(&"set") => ListType::Set,
        None => ListType::Atomic,
    }
}

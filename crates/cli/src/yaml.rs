//! Writes YAML from which Go's parser, and so kubectl, reads the same strings.
//!
//! serde-saphyr writes YAML 1.2, in which more text may go unquoted or in a block than that parser allows. Here only plain
//! words are unquoted, and only printable lines go in a block.

use std::fmt::Write;

use serde_json::Value;

/// Deeper values are written on one line, since indentation would grow with the square of the depth.
const DEEPEST_BLOCK: usize = 64;
/// A parser need not look further than 1,024 characters for the colon after a key.
const LONGEST_SIMPLE_KEY: usize = 1000;
const NOT_STRINGS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// One document, without a `---` before it.
pub(crate) fn to_string(value: &Value) -> String {
    let mut yaml = String::new();
    write_block(&mut yaml, value, 0);
    yaml
}

/// Its first line continues the current one, and its last is ended.
fn write_block(yaml: &mut String, value: &Value, depth: usize) {
    let indent = "  ".repeat(depth);
    match value {
        Value::Object(members) if is_block(value, depth) => {
            for (place, (key, member)) in members.iter().enumerate() {
                yaml.push_str(if place == 0 { "" } else { &indent });
                match scalar(key) {
                    key if key.len() > LONGEST_SIMPLE_KEY => _ = write!(yaml, "? {key}\n{indent}:"),
                    key => _ = write!(yaml, "{key}:"),
                }
                // As kubectl does, this puts the dashes of a list under its key.
                let depth = if member.is_array() { depth } else { depth + 1 };
                match is_block(member, depth) {
                    true => _ = write!(yaml, "\n{}", "  ".repeat(depth)),
                    false => yaml.push(' '),
                }
                write_block(yaml, member, depth);
            }
        }
        Value::Array(items) if is_block(value, depth) => {
            for (place, item) in items.iter().enumerate() {
                _ = write!(yaml, "{}- ", if place == 0 { "" } else { &indent });
                write_block(yaml, item, depth + 1);
            }
        }
        Value::String(text) if depth > 0 && is_literal(text) => {
            yaml.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            text.lines().for_each(|line| _ = writeln!(yaml, "{}{line}", if line.is_empty() { "" } else { &indent }));
        }
        Value::String(text) => _ = writeln!(yaml, "{}", scalar(text)),
        _ => {
            write_flow(yaml, value);
            yaml.push('\n');
        }
    }
}

fn write_flow(yaml: &mut String, value: &Value) {
    match value {
        Value::Object(members) => {
            yaml.push('{');
            for (place, (key, member)) in members.iter().enumerate() {
                let key = quoted(key);
                let marker = if key.len() > LONGEST_SIMPLE_KEY { "? " } else { "" };
                _ = write!(yaml, "{}{marker}{key}: ", if place == 0 { "" } else { ", " });
                write_flow(yaml, member);
            }
            yaml.push('}');
        }
        Value::Array(items) => {
            yaml.push('[');
            for (place, item) in items.iter().enumerate() {
                yaml.push_str(if place == 0 { "" } else { ", " });
                write_flow(yaml, item);
            }
            yaml.push(']');
        }
        Value::String(text) => yaml.push_str(&quoted(text)),
        _ => _ = write!(yaml, "{value}"),
    }
}

fn is_block(value: &Value, depth: usize) -> bool {
    let has_parts =
        value.as_object().is_some_and(|it| !it.is_empty()) || value.as_array().is_some_and(|it| !it.is_empty());
    has_parts && depth < DEEPEST_BLOCK
}

fn is_literal(text: &str) -> bool {
    text.trim_end().contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| !line.ends_with(' ') && line.chars().all(is_printable))
}

fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.chars().all(|character| character.is_ascii_alphanumeric() || " -_./:=".contains(character))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !NOT_STRINGS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_plain { text.into() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            _ if is_printable(character) => quoted.push(character),
            _ => _ = write!(quoted, "\\u{:04x}", u32::from(character)),
        }
    }
    quoted + "\""
}

/// Go's parser takes U+2028 and U+2029 for line breaks, and refuses or drops the other characters that this excludes.
fn is_printable(character: char) -> bool {
    !character.is_control() && !matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

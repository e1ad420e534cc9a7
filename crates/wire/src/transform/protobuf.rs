use super::path::Segment;
use super::{Edit, json};
use crate::Result;
use crate::protobuf::{Fields, Wire, embedded_json, map_entry, write_field};
use crate::schema::{Message, Shape, Type};

/// Copies a message's fields, but for those that the edit concerns.
pub(super) fn edit_message(message: &Message, bytes: &[u8], edit: Edit<'_>, output: &mut Vec<u8>) -> Result<()> {
    let mut fields = Fields(bytes);
    loop {
        let before = fields.0;
        let Some((number, value)) = fields.next()? else { return Ok(()) };
        let field = message.field(number)?;
        let mut edit = if field.shape == Shape::Flattened { Some(edit) } else { edit.within(field.name) };
        let entry = edit.filter(|_| field.shape == Shape::Map).map(|_| map_entry(value, field.value)).transpose()?;
        if let Some((key, _)) = entry {
            edit = edit.and_then(|edit| edit.within(key.text().unwrap_or_default()));
        }
        match (edit, entry, entry.map_or(value, |(_, value)| value)) {
            (Some(edit), ..) if edit.drops_this() => {}
            (Some(edit), None, Wire::Bytes(value)) => {
                write_field(number, output, |output| edit_value(field.value, value, edit, output))?;
            }
            (Some(edit), Some((key, _)), Wire::Bytes(value)) => write_field(number, output, |output| {
                write_field(1, output, |output| key.bytes().map(|key| output.extend_from_slice(key)))?;
                write_field(2, output, |output| edit_value(field.value, value, edit, output))
            })?,
            _ => output.extend_from_slice(&before[..before.len() - fields.0.len()]),
        }
    }
}

fn edit_value(value_type: Type, value: &[u8], edit: Edit<'_>, output: &mut Vec<u8>) -> Result<()> {
    match value_type {
        Type::Text | Type::Bytes if edit.blanks_this() => Ok(()),
        Type::Nested(message) if !edit.path.is_empty() => edit_message(message, value, edit, output),
        Type::Json => write_field(1, output, |output| json::edit_document(embedded_json(value)?, edit, output)),
        _ => {
            output.extend_from_slice(value);
            Ok(())
        }
    }
}

/// Gives the reason if the edit would miss its field, or would do something else to protobuf than to JSON.
pub(super) fn check(message: &'static Message, edit: Edit<'_>) -> std::result::Result<(), String> {
    let [Segment::Key(name), rest @ ..] = edit.path else {
        return Err(format!("{} is not a map, so it has no keys for * to match", message.name));
    };
    let field = message.field_named(name).ok_or_else(|| format!("{} has no field {name:?}", message.name))?;
    let path = if field.shape == Shape::Map { rest.get(1..).unwrap_or_default() } else { rest };
    let edit = Edit { path, ..edit };
    match field.value {
        Type::Json => Ok(()),
        _ if edit.drops_this() => Ok(()),
        Type::Text | Type::Bytes if edit.blanks_this() => Ok(()),
        _ if edit.blanks_this() => Err(format!("{name} is not text, so it can be dropped but not blanked")),
        Type::Nested(nested) => check(nested, edit),
        _ if field.shape == Shape::Map => Err(r"a dot within a key is written \.".into()),
        _ => Err(format!("a path cannot go on within {name}")),
    }
}

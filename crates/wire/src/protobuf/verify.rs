use super::reader::{Fields, Wire};
use super::{collections::map_entry, message::check_order, value::embedded_json};
use crate::error::Cause;
use crate::schema::{Message, Shape, Type};
use crate::{MAX_DEPTH, Result};

/// Checks that the schema accounts for every field of a message, at every depth.
pub(crate) fn verify(message: &'static Message, bytes: &[u8]) -> Result<()> {
    verify_message(message, bytes, 0)
}

fn verify_message(message: &'static Message, bytes: &[u8], depth: usize) -> Result<()> {
    if depth >= MAX_DEPTH {
        return Err(Cause::TooDeep.into());
    }
    let mut fields = Fields(bytes);
    let mut previous = 0;
    while let Some((number, mut value)) = fields.next()? {
        let field = message.field(number)?;
        if number != previous || !matches!(field.shape, Shape::Repeated | Shape::Map) {
            check_order(&mut previous, number)?;
        }
        if field.shape == Shape::Map {
            value = map_entry(value, field.value)?.1;
        }
        verify_value(field.value, value, depth + 1)?;
    }
    Ok(())
}

#[inline(always)]
fn verify_value(value_type: Type, value: Wire<'_>, depth: usize) -> Result<()> {
    match value_type {
        Type::Bool | Type::Int | Type::Double => value.number().map(drop),
        Type::Nested(message) => verify_message(message, value.bytes()?, depth),
        Type::Json => embedded_json(value.bytes()?).map(drop),
        Type::SchemaOrSchemas(schema) => verify_schemas(schema, &[1, 2], value.bytes()?, depth),
        Type::SchemaOrTexts(schema) => verify_schemas(schema, &[1], value.bytes()?, depth),
        Type::SchemaOrBool(schema) => verify_schemas(schema, &[2], value.bytes()?, depth),
        _ => value.bytes().map(drop),
    }
}

fn verify_schemas(schema: &'static Message, numbers: &[u32], bytes: &[u8], depth: usize) -> Result<()> {
    let mut fields = Fields(bytes);
    while let Some((number, value)) = fields.next()? {
        if numbers.contains(&number) {
            verify_message(schema, value.bytes()?, depth)?;
        }
    }
    Ok(())
}

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::Edit;
use crate::{MAX_DEPTH, Result, Text};

pub(super) fn edit_document(document: &[u8], edit: Edit<'_>, output: &mut Vec<u8>) -> Result<()> {
    edit_value(serde_json::from_slice(document)?, edit, 0, output)
}

fn edit_value(value: &RawValue, edit: Edit<'_>, depth: usize, output: &mut Vec<u8>) -> Result<()> {
    let text = value.get();
    match text.bytes().next() {
        // No reader can decode this, and failing would take every other object down with it.
        Some(b'{' | b'[') if depth > MAX_DEPTH => output.extend_from_slice(b"null"),
        Some(b'{') => {
            output.push(b'{');
            for (key, value) in serde_json::from_str::<BTreeMap<Text<'_>, &RawValue>>(text)? {
                let edit = edit.within(&key);
                if edit.is_some_and(Edit::drops_this) {
                    continue;
                }
                serde_json::to_writer(&mut *output, &*key)?;
                output.push(b':');
                match edit {
                    Some(edit) => edit_value(value, edit, depth + 1, output)?,
                    None => output.extend_from_slice(value.get().as_bytes()),
                }
                output.push(b',');
            }
            close(b'}', output);
        }
        Some(b'[') => {
            output.push(b'[');
            for item in serde_json::from_str::<Vec<&RawValue>>(text)? {
                edit_value(item, edit, depth + 1, output)?;
                output.push(b',');
            }
            close(b']', output);
        }
        Some(b'"') if edit.blanks_this() => output.extend_from_slice(b"\"\""),
        _ => output.extend_from_slice(text.as_bytes()),
    }
    Ok(())
}

fn close(bracket: u8, output: &mut Vec<u8>) {
    output.pop_if(|last| *last == b',');
    output.push(bracket);
}

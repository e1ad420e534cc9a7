use crate::Result;

/// Appends a length-delimited field, whose value `write` appends.
pub(crate) fn write_field(
    number: u32,
    output: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    write_varint((number as usize) << 3 | 2, output);
    let start = output.len();
    write(output)?;
    let length = output.len() - start;
    write_varint(length, output);
    output[start..].rotate_left(length);
    Ok(())
}

#[inline]
pub(crate) fn write_varint(mut number: usize, output: &mut Vec<u8>) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

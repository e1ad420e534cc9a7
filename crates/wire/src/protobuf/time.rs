use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use jiff::fmt::temporal::DateTimePrinter;

use super::reader::{Fields, Wire, malformed};
use crate::Result;

/// A civil time, because jiff's timestamps stop a day short of 9999-12-31, which people use for "never".
const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

/// Digits after the decimal point.
#[derive(Clone, Copy)]
pub(super) enum Precision {
    Seconds = 0,
    Microseconds = 6,
}

/// Writes a `Time` or `MicroTime` as Go does.
pub(super) fn timestamp(fields: Fields<'_>, precision: Precision) -> Result<String> {
    let [seconds, nanos] = fields.into_array("Time")?.map(|field| field.map_or(Ok(0), Wire::number));
    let nanos = match precision {
        Precision::Seconds => 0,
        Precision::Microseconds => nanos?,
    };
    let time = SignedDuration::from_secs(seconds?.cast_signed())
        .checked_add(SignedDuration::from_nanos(nanos.cast_signed()))
        .and_then(|since_epoch| EPOCH.checked_add(since_epoch).ok())
        .ok_or_else(|| malformed("a time is out of range"))?;
    let mut text = String::with_capacity("2006-01-02T15:04:05.000000Z".len());
    let printed = DateTimePrinter::new().precision(Some(precision as u8)).print_datetime(&time, &mut text);
    printed.map(|()| text + "Z").map_err(|_| malformed("a time cannot be written"))
}

//! Amounts such as `250m` and `1.5Gi`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// The amount in thousandths, rounded up, and capped rather than wrapped. `None` if it is not a quantity, or negative.
pub(crate) fn millis(Quantity(text): &Quantity) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let power_among = |suffixes: &[&str]| suffixes.iter().position(|&known| known == suffix).map(|power| power as i32);
    let (twos, tens) = if let Some(power) = power_among(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * power, 0)
    } else if let Some(power) = power_among(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (power - 3))
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?)
    };
    let tens = tens.saturating_add(3).saturating_sub(fraction.len() as i32);
    let (scaled, scale) = (digits.saturating_mul(1 << twos), 10u128.saturating_pow(tens.unsigned_abs()));
    Some(if tens < 0 { scaled.div_ceil(scale) } else { scaled.saturating_mul(scale) })
}

/// An amount in thousandths, in the form to which the server would bring it.
pub(crate) fn from_millis(mut amount: u128) -> Quantity {
    let mut suffixes = &["m", "", "k", "M", "G", "T", "P", "E"][usize::from(amount == 0)..];
    while amount > 0 && amount.is_multiple_of(1000) && suffixes.len() > 1 {
        (amount, suffixes) = (amount / 1000, &suffixes[1..]);
    }
    Quantity(format!("{amount}{}", suffixes[0]))
}

/// The same with a suffix such as `Gi`, if one divides it.
pub(crate) fn in_binary(amount: u128) -> Option<Quantity> {
    let units = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip((1..7).map(|power| 1000 << (10 * power)));
    let (suffix, unit) = units.rev().find(|&(_, unit)| amount > 0 && amount.is_multiple_of(unit))?;
    Some(Quantity(format!("{}{suffix}", amount / unit)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_is_read() {
        let read = |text: &str| millis(&Quantity(text.into()));
        let cases =
            [("2", 2000), ("250m", 250), (".5", 500), ("1.5Ki", 1_536_000), ("1n", 1), ("12e2", 1_200_000), ("0", 0)];
        for (text, expected) in cases.into_iter().chain([("1E", 10u128.pow(21)), ("1e-3", 1), ("9e999", u128::MAX)]) {
            assert_eq!(read(text), Some(expected), "{text}");
        }
        assert_eq!(["", "m", "-1", "1.2.3", "1KB", "1e"].map(read), [None; 6]);
        assert_eq!([0, 1500, 2000, 3_000_000].map(|amount| from_millis(amount).0), ["0", "1500m", "2", "3k"]);
    }
}

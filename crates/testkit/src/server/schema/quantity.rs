//! The canonical form of an amount such as `0.5` or `1.5Gi`.

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// The power of ten of the first decimal suffix. Smaller amounts are rounded up to it.
const NANO: i64 = -9;

/// Keeps the notation where it can, and uses the largest suffix that needs no fraction.
pub(super) fn canonical(text: &str) -> Result<String, String> {
    let malformed = || "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'";
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &unsigned[..unsigned.len() - suffix.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
    let mut amount = Amount { digits, exponent: -(fraction.len() as i64) };

    // The server keeps the sender's spelling of an amount that it takes to be canonical, such as `1.250` or `1E3`.
    let is_short =
        whole.bytes().any(|digit| digit != b'0') && digits < power_of_ten(18) && !digits.is_multiple_of(1000);
    let is_kept = |amount: Amount| is_short && amount.exponent >= NANO && amount.exponent % 3 == 0;
    let position_in = |suffixes: &[&str]| suffixes.iter().position(|&known| known == suffix);
    let unsigned = if let Some(position) = position_in(&DECIMAL_SUFFIXES) {
        amount.exponent += NANO + 3 * position as i64;
        if is_kept(amount) { unsigned.into() } else { amount.with_decimal_suffix() }
    } else if let Some(position) = position_in(&BINARY_SUFFIXES) {
        amount.digits = digits.saturating_mul(1 << (10 * position));
        amount.with_binary_suffix()
    } else {
        let exponent = suffix.strip_prefix(['e', 'E']).and_then(|exponent| exponent.parse::<i32>().ok());
        amount.exponent += i64::from(exponent.ok_or_else(malformed)?);
        if is_kept(amount) { unsigned.into() } else { amount.with_exponent() }
    };
    Ok(if digits == 0 { "0".into() } else { format!("{sign}{unsigned}") })
}

/// `digits` times ten to the power of `exponent`.
#[derive(Clone, Copy)]
struct Amount {
    digits: u128,
    exponent: i64,
}

impl Amount {
    /// The same amount with the largest exponent that is a multiple of three.
    fn normalized(mut self) -> Self {
        if self.exponent < NANO {
            self = Self { digits: self.digits.div_ceil(power_of_ten(NANO - self.exponent)), exponent: NANO };
        }
        while self.digits > 0 && self.digits.is_multiple_of(10) {
            self = Self { digits: self.digits / 10, exponent: self.exponent + 1 };
        }
        let excess = self.exponent.rem_euclid(3);
        Self { digits: self.digits.saturating_mul(power_of_ten(excess)), exponent: self.exponent - excess }
    }

    fn with_exponent(self) -> String {
        match self.normalized() {
            Self { digits, exponent: 0 } => digits.to_string(),
            Self { digits, exponent } => format!("{digits}e{exponent}"),
        }
    }

    fn with_decimal_suffix(self) -> String {
        let Self { digits, exponent } = self.normalized();
        let suffix = DECIMAL_SUFFIXES.get(((exponent - NANO) / 3) as usize);
        suffix.map_or_else(|| self.with_exponent(), |suffix| format!("{digits}{suffix}"))
    }

    fn with_binary_suffix(self) -> String {
        let Self { digits, exponent } = self.normalized();
        let whole = digits.saturating_mul(power_of_ten(exponent.max(0))).min(i64::MAX as u128);
        if exponent < 0 || whole < 1024 {
            return self.with_decimal_suffix();
        }
        let position = whole.trailing_zeros() as usize / 10;
        format!("{}{}", whole >> (10 * position), BINARY_SUFFIXES[position])
    }
}

fn power_of_ten(exponent: i64) -> u128 {
    10u128.saturating_pow(exponent.try_into().unwrap_or(u32::MAX))
}

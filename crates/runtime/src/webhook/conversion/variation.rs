//! Small changes to a value, which a conversion is likely to accept as it does the value.

use serde_json::{Number, Value};

#[derive(Clone, Copy)]
pub(super) enum Variation {
    /// Doubles a number, and changes every letter and digit of a string.
    Everywhere,
    /// Adds one to a number, and changes the last digit of a string.
    AtEnd,
    /// Makes a number large, and changes the first character of a string.
    AtStart,
    /// Zero, false or empty.
    Cleared,
}

impl Variation {
    pub(super) const ALL: [Self; 4] = [Self::Everywhere, Self::AtEnd, Self::AtStart, Self::Cleared];

    pub(super) fn of(self, value: &Value) -> Value {
        match (value, self) {
            (Value::Null, _) => Value::Null,
            (Value::Bool(flag), Self::Everywhere) => Value::Bool(!flag),
            (Value::Bool(_), _) => value.clone(),
            (Value::Number(number), _) => self.of_number(number),
            (Value::String(text), _) => self.of_text(text).into(),
            (Value::Array(_), Self::Cleared) => Value::Array(Vec::new()),
            (Value::Array(items), _) => items.iter().map(|item| self.of(item)).collect(),
            (Value::Object(_), Self::Cleared) => Value::Null,
            (Value::Object(members), _) => members.iter().map(|(key, member)| (key, self.of(member))).collect(),
        }
    }

    fn of_number(self, number: &Number) -> Value {
        let whole: i64 = number.as_i64().unwrap_or(1);
        match self {
            Self::Everywhere => whole.saturating_mul(2).into(),
            Self::AtEnd => whole.saturating_add(1).into(),
            Self::AtStart => 86_400.into(),
            Self::Cleared => 0.into(),
        }
    }

    fn of_text(self, text: &str) -> String {
        let only_at = |place: Option<usize>| match place {
            Some(place) => text.char_indices().map(|(at, it)| if at == place { neighbour(it) } else { it }).collect(),
            None => format!("{text}1"),
        };
        match self {
            Self::Everywhere => text.chars().map(neighbour).collect(),
            Self::AtEnd => only_at(text.rfind(|it: char| it.is_ascii_digit())),
            Self::AtStart => only_at(text.find(|it: char| it.is_ascii_alphanumeric())),
            Self::Cleared => String::new(),
        }
    }
}

/// Another character of the same class.
fn neighbour(character: char) -> char {
    match character {
        '0' | 'a' | 'A' => char::from(character as u8 + 1),
        _ if character.is_ascii_alphanumeric() => char::from(character as u8 - 1),
        _ => character,
    }
}

//! The text form of label selectors, and the rules for label keys and values.

use std::collections::BTreeSet;

use super::label::{Requirement, Test};

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];

pub(super) fn parse(selector: &str) -> Result<Vec<Requirement>, String> {
    let mut parser = Parser { rest: selector.trim_start_matches(SPACE) };
    let mut requirements = Vec::new();
    while !parser.rest.is_empty() {
        if !requirements.is_empty() {
            parser.expect(",")?;
        }
        requirements.push(parser.requirement()?);
    }
    Ok(requirements)
}

struct Parser<'a> {
    /// Never begins with a space.
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<Requirement, String> {
        let negated = self.eat("!");
        let key = self.word().to_owned();
        let test = if key.is_empty() {
            return Err(self.expected("a label key"));
        } else if negated {
            Test::Absent
        } else if self.rest.is_empty() || self.rest.starts_with(',') {
            Test::Exists
        } else if self.eat("==") || self.eat("=") {
            Test::In([self.word().into()].into())
        } else if self.eat("!=") {
            Test::NotIn([self.word().into()].into())
        } else if self.eat(">") {
            Test::Above(self.number()?)
        } else if self.eat("<") {
            Test::Below(self.number()?)
        } else {
            let expected = self.expected("an operator (=, ==, !=, in, notin, > or <)");
            match self.word() {
                "in" => Test::In(self.set()?),
                "notin" => Test::NotIn(self.set()?),
                _ => return Err(expected),
            }
        };
        Ok(Requirement { key, test })
    }

    fn set(&mut self) -> Result<BTreeSet<String>, String> {
        self.expect("(")?;
        let mut values = BTreeSet::from([self.word().into()]);
        while self.eat(",") {
            values.insert(self.word().into());
        }
        self.expect(")").map(|()| values)
    }

    fn number(&mut self) -> Result<i64, String> {
        let word = self.word();
        word.parse()
            .ok()
            .filter(|_| is_name(word))
            .ok_or_else(|| format!("{word:?} is not a whole number of zero or more"))
    }

    /// May be empty.
    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|char| SPACE.contains(&char) || SYMBOLS.contains(&char)).unwrap_or(self.rest.len());
        let word = &self.rest[..end];
        self.eat(word);
        word
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest.trim_start_matches(SPACE)).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("{token:?}"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at {rest:?}"),
        }
    }
}

pub(super) fn validate(requirement: Requirement) -> Result<Requirement, String> {
    const RULE: &str = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    let key = &requirement.key;
    if !key.split_once('/').map_or_else(|| is_name(key), |(prefix, name)| is_dns_subdomain(prefix) && is_name(name)) {
        return Err(format!("the key {key:?} must be {RULE}, after any DNS name and '/'"));
    }
    if let Test::In(values) | Test::NotIn(values) = &requirement.test
        && let Some(value) = values.iter().find(|value| !value.is_empty() && !is_name(value))
    {
        return Err(format!("the value {value:?} must be {RULE}"));
    }
    Ok(requirement)
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |char| char.is_ascii_alphanumeric(), &['-', '_', '.'])
}

fn is_dns_subdomain(text: &str) -> bool {
    let is_label = |label| is_word(label, |char| char.is_ascii_lowercase() || char.is_ascii_digit(), &['-']);
    text.len() <= 253 && text.split('.').all(is_label)
}

fn is_word(text: &str, anywhere: fn(char) -> bool, inside: &[char]) -> bool {
    text.starts_with(anywhere)
        && text.ends_with(anywhere)
        && text.chars().all(|char| anywhere(char) || inside.contains(&char))
}

#[cfg(test)]
mod tests {
    use crate::selector::LabelSelector;

    #[test]
    fn selectors_are_written_in_one_form() {
        let cases = [
            (" b == 2 , a in ( 1 ) , a=1", "a=1,b=2"),
            ("x notin (b,a,)", "x notin (,a,b)"),
            ("in in (in,notin),! notin", "in in (in,notin),!notin"),
            ("example.com/size>10", "example.com/size>10"),
        ];
        for (input, written) in cases {
            assert_eq!(input.parse::<LabelSelector>().unwrap().to_string(), written);
        }
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("a=b,", "expected a label key at the end"),
            ("!a=b", r#"expected "," at "=b""#),
            ("a in (b", r#"expected ")" at the end"#),
            ("a is b", r#"expected an operator (=, ==, !=, in, notin, > or <) at "is b""#),
            ("a>-1", r#""-1" is not a whole number"#),
            ("a=b&watch", r#"the value "b&watch" must be"#),
            ("Example.com/a", r#"the key "Example.com/a" must be"#),
        ];
        for (input, problem) in cases {
            let error = input.parse::<LabelSelector>().unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}

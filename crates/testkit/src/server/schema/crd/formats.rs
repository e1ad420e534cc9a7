//! The string formats that the server checks. It ignores a format that it does not know.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{LazyLock, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;

use crate::server::schema::decode::parse_time;

/// Whether the real server checks this format and `accepts` does not.
pub(super) fn is_unmodelled(format: &str) -> bool {
    matches!(&*format.replace('-', ""), "isbn" | "isbn10" | "isbn13" | "creditcard" | "rgbcolor")
}

pub(super) fn accepts(format: &str, text: &str) -> bool {
    match &*format.replace('-', "") {
        "" => true,
        "byte" => !text.is_empty() && BASE64_STANDARD.decode(text).is_ok(),
        "date" => parse_time(&format!("{text}T00:00:00Z")).is_some(),
        "datetime" => parse_time(&text.to_ascii_uppercase()).is_some(),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.split_once('/').is_some_and(|(address, bits)| match (address.parse(), bits.parse::<u8>()) {
            (Ok(IpAddr::V4(_)), Ok(bits)) => bits <= 32,
            (Ok(IpAddr::V6(_)), Ok(bits)) => bits <= 128,
            _ => false,
        }),
        "hostname" if text.len() > 255 || text.split('.').any(|label| label.len() > 63) => false,
        format => PATTERNS.get(format).is_none_or(|(pattern, regex)| {
            let compile = || Regex::new(&format!("^(?:{pattern})$")).expect("the formats' patterns are valid");
            regex.get_or_init(compile).is_match(text)
        }),
    }
}

/// Each pattern is compiled when its format is first used.
static PATTERNS: LazyLock<BTreeMap<&str, (String, OnceLock<Regex>)>> = LazyLock::new(|| {
    let hex = |count: u8| format!("[[:xdigit:]]{{{count}}}");
    let uuid = |version: &str, variant: &str| {
        format!("{}-?{}-?{version}{}-?{variant}{}-?{}", hex(8), hex(4), hex(3), hex(3), hex(12))
    };
    let host_label = r"[\pL\pS0-9]([-\pL\pS0-9]*[\pL\pS0-9])?";
    let unit = "(ns|us|µs|ms|s|m|h|hr|d|w|wk|(nano|micro|milli|sec|min|hour|day|week)[a-z]*)";
    let patterns = [
        ("bsonobjectid", hex(24)),
        ("duration", format!("(?i)[-+]?0|.*[0-9]\\.? *{unit}([^a-zµ].*)?")),
        ("email", r"[^@\s<>]+@[^@\s<>]+|[^<>]*<[^@\s<>]+@[^@\s<>]+>".into()),
        ("hexcolor", format!("#?({}|{})", hex(3), hex(6))),
        ("hostname", format!(r"{host_label}|({host_label}\.)+\pL{{2,}}")),
        ("mac", format!(r"{0}([:-]{0}){{5}}(([:-]{0}){{2}})?|{1}(\.{1}){{2,3}}", hex(2), hex(4))),
        ("ssn", "[0-9]{3}[- ][0-9]{2}[- ][0-9]{4}".into()),
        ("uri", r"(/|[a-zA-Z][-+.a-zA-Z0-9]*:)[^\x00-\x1f\x7f]*|\*".into()),
        ("uuid", uuid(&hex(1), &hex(1))),
        ("uuid3", uuid("3", &hex(1))),
        ("uuid4", uuid("4", "[89abAB]")),
        ("uuid5", uuid("5", "[89abAB]")),
    ];
    patterns.into_iter().map(|(name, pattern)| (name, (pattern, OnceLock::new()))).collect()
});

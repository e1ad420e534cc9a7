//! The parts of an object that differ from one to the next.

use std::ops::Range;

const WORDS: [&str; 48] = [
    "admin",
    "alert",
    "archive",
    "asset",
    "backup",
    "basket",
    "booking",
    "broker",
    "bundle",
    "chat",
    "claim",
    "content",
    "credit",
    "customer",
    "delivery",
    "device",
    "document",
    "export",
    "filter",
    "forecast",
    "graph",
    "history",
    "import",
    "inventory",
    "label",
    "locale",
    "market",
    "member",
    "message",
    "mobile",
    "offer",
    "partner",
    "policy",
    "portal",
    "refund",
    "render",
    "risk",
    "schedule",
    "sensor",
    "signup",
    "storage",
    "support",
    "ticket",
    "token",
    "transfer",
    "upload",
    "video",
    "wallet",
];

pub(super) struct Random(pub(super) fastrand::Rng);

impl Random {
    pub(super) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub(super) fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.0.u8(..)).collect()
    }

    pub(super) fn hex(&mut self, length: usize) -> String {
        (0..length).map(|_| self.0.digit(16)).collect()
    }

    pub(super) fn uid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|length| self.hex(length)).join("-")
    }

    pub(super) fn suffix(&mut self, length: usize) -> String {
        (0..length).map(|_| char::from(*self.pick(b"bcdfghjklmnpqrstvwxz2456789"))).collect()
    }

    pub(super) fn phrase(&mut self, separator: &str, words: usize) -> String {
        (0..words).map(|_| *self.pick(&WORDS)).collect::<Vec<_>>().join(separator)
    }

    pub(super) fn namespace(&mut self) -> String {
        format!("team-{:02}", self.0.u8(..50))
    }

    pub(super) fn time(&mut self) -> String {
        let [month, day, hour, minute, second] = [1..13, 1..29, 0..24, 0..60, 0..60].map(|range| self.0.u8(range));
        format!("2026-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
    }

    pub(super) fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.0.usize(..choices.len())]
    }

    pub(super) fn several<T>(&mut self, count: Range<usize>, mut make: impl FnMut(&mut Self, usize) -> T) -> Vec<T> {
        (0..self.0.usize(count)).map(|number| make(self, number)).collect()
    }
}

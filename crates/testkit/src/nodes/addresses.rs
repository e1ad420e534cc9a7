use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU16, Ordering};

/// Hands out the addresses of a /16 in turn, so that one which the cache does not show yet is not given twice.
///
/// Both blocks are reserved for benchmarks (RFC 2544). Nothing listens on them.
pub(super) struct Addresses {
    second_octet: u8,
    next: AtomicU16,
}

impl Addresses {
    pub(super) fn for_nodes() -> Self {
        Self { second_octet: 18, next: AtomicU16::new(1) }
    }

    pub(super) fn for_pods() -> Self {
        Self { second_octet: 19, next: AtomicU16::new(1) }
    }

    pub(super) fn take(&self, is_used: impl Fn(&str) -> bool) -> Result<String, String> {
        let candidates = (0..=u16::MAX).map(|_| self.next.fetch_add(1, Ordering::Relaxed).to_be_bytes());
        candidates
            .filter(|[_, last]| !matches!(last, 0 | 255))
            .map(|[third, last]| Ipv4Addr::new(198, self.second_octet, third, last).to_string())
            .find(|address| !is_used(address))
            .ok_or_else(|| format!("every address in 198.{}.0.0/16 is in use", self.second_octet))
    }
}

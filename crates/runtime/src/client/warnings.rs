//! Logs the `Warning` headers with which a server tells of deprecated APIs and doubtful fields.

use std::sync::LazyLock;

use http::HeaderMap;
use http::header::WARNING;
use quick_cache::sync::Cache;

use crate::report::{SECRET_WITHHELD, clipped};

const MOST_REMEMBERED: usize = 1024;

static LOGGED: LazyLock<Cache<String, ()>> = LazyLock::new(|| Cache::new(MOST_REMEMBERED));

pub(super) fn log_once(path: &str, headers: &HeaderMap) {
    for header in headers.get_all(WARNING) {
        let header = String::from_utf8_lossy(header.as_bytes());
        let quoted = header.strip_prefix("299 - \"").and_then(|rest| rest.strip_suffix('"'));
        let warning = clipped(quoted.unwrap_or(&header).replace("\\\"", "\""));
        _ = LOGGED.get_or_insert_with(&warning, || {
            // An admission webhook can put anything into a warning.
            let is_about_secret = path.split('/').nth(5) == Some("secrets") && path.starts_with("/api/");
            tracing::warn!(path, "the server warns: {}", if is_about_secret { SECRET_WITHHELD } else { &warning });
            Ok::<_, ()>(())
        });
    }
}

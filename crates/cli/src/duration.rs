use std::time::Duration;

/// Reads a duration as Go writes it.
pub(crate) fn parse(text: &str) -> Result<Duration, &'static str> {
    kube_lookout_controllers::parse_duration(text).ok_or("expected a duration such as 10s or 1m30s")
}

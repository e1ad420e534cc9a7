use std::time::Duration;

use jiff::SignedDuration;

/// Reads a duration as Go writes it.
pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    let parsed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    parsed
        .and_then(|duration| duration.try_into().ok())
        .ok_or_else(|| "expected a duration such as 10s or 1m30s".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_in_go() {
        let millis = |text| parse(text).ok().map(|duration| duration.as_millis());
        assert_eq!(["0", "250ms", "1.5s", "1m30s", "2h"].map(millis), [0, 250, 1500, 90_000, 7_200_000].map(Some));
        assert_eq!(["", "10", "-1s", "1d", "soon"].map(millis), [None; 5]);
    }
}

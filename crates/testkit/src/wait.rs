use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep};

const PATIENCE: Duration = Duration::from_secs(60);
const INTERVAL: Duration = Duration::from_millis(50);

/// Waits until `observe` gives the expected value.
///
/// # Panics
/// After a minute, showing the last value.
pub async fn eventually<T: PartialEq<E> + Debug, E: Debug>(expected: E, mut observe: impl AsyncFnMut() -> T) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let observed = observe().await;
        if observed == expected {
            return;
        }
        assert!(Instant::now() < deadline, "expected {expected:?}, but after {PATIENCE:?} it is still {observed:?}");
        sleep(INTERVAL).await;
    }
}

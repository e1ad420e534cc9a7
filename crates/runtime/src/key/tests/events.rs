//! Which events requeue a key that is backing off, or waiting for a cache.

use serde_json::json;
use tokio::time::Instant;

use crate::cache::Entry;
use crate::cluster::{KeyEvent, Transition};
use crate::key::{Brake, Effect, Ending, KeyState};
use crate::queue::When;

/// The key's reconcile moves its object from the resourceVersion 2 to 3.
fn requeues(ending: Ending, event: KeyEvent) -> bool {
    let (mut state, now) = (KeyState::new(Brake::default()), Instant::now());
    state.begin(Default::default(), now);
    state.writes.done(None, &Effect::Updated { uid: "uid", from: "2", to: "3", edits_reconciled_spec: false });
    state.end(ending, now);
    state.on_event(event, When::NOW, now).is_some()
}

fn update(from: u64, to: u64) -> KeyEvent {
    let entry = |version| Entry::for_test("a", "uid", version, &json!({}));
    KeyEvent::Changed(Transition::Updated(entry(from), entry(to)))
}

#[test]
fn an_event_that_a_relist_merged_with_an_own_write_ends_the_back_off() {
    let ends_back_off = |from, to| requeues(Ending::Failed(None), update(from, to));
    assert!(!ends_back_off(2, 3));
    assert!(ends_back_off(1, 3));
    assert!(ends_back_off(2, 4));
}

#[test]
fn a_change_in_the_state_of_a_cache_requeues_only_a_key_that_waits_for_one() {
    assert!(requeues(Ending::NeedsCache, KeyEvent::CacheState));
    assert!(!requeues(Ending::Succeeded(None), KeyEvent::CacheState));
    assert!(!requeues(Ending::Failed(None), KeyEvent::CacheState));
}

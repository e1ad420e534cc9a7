use std::time::Duration;

use kube_lookout::informer::{ReadError, State, SyncError};
use kube_lookout::source::{Encoding, Verb};
use kube_lookout::{Event, Query};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::scripted::{Scripted, map, names, with};
use crate::{PATIENCE, expect};

#[tokio::test(start_paused = true)]
async fn a_refused_stream_falls_back_to_pages_and_nothing_shows_until_the_last() {
    let Scripted { maps, mut events, mut script, .. } = Scripted::new();
    let stream = script.next().await;
    assert!(matches!(stream.request().verb, Verb::StreamList { .. }));
    stream.refuse(422, "sendInitialEvents is forbidden");
    script.next().await.list(&[map("a", 9)], "10", "more");

    let second_page = script.next().await;
    assert_eq!(second_page.request().verb, Verb::List { limit: Some(500), continue_token: Some("more".into()) });
    assert!(matches!(maps.get("default", "a"), Err(ReadError::NotSynced(_))));
    assert_eq!(events.lag().events, 0);
    second_page.list(&[map("b", 3)], "10", "");

    expect(&mut events, "+a +b Synced(2)").await;
    assert!(matches!(&script.next().await.request().verb, Verb::Watch { after, .. } if after == "10"));
}

#[tokio::test(start_paused = true)]
async fn a_stream_without_its_end_is_never_taken_for_a_list() {
    let Scripted { mut events, mut script, .. } = Scripted::new();
    let stream = script.next().await.open(Encoding::Json);
    stream.send("ADDED", &map("gone", 1));
    script.next().await.list(&[map("a", 2)], "10", "");
    expect(&mut events, "+a Synced(1)").await;
}

#[tokio::test(start_paused = true)]
async fn a_trickle_of_new_objects_does_not_keep_an_endless_stream_going() {
    let Scripted { script, .. } = &mut Scripted::new();
    let stream = script.next().await.open(Encoding::Json);
    for number in 0..20 {
        stream.send("ADDED", &map(&format!("map-{number}"), number));
        sleep(Duration::from_secs(1)).await;
    }
    assert!(!script.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_server_with_another_history_is_listed_again() {
    let other_content = with(map("a", 5), "data.history", "other");
    for (first, version) in [(map("a", 5), "9"), (map("a", 6), "99"), (map("0", 6), "99")] {
        let (Scripted { mut events, mut script, .. }, watch) = Scripted::synced(&[map("a", 5)]).await;
        sleep(Duration::from_secs(5)).await;
        watch.cut();
        script.next().await.list(&[first], version, "");
        let _watch = script.next().await.stream_list(std::slice::from_ref(&other_content), version);
        let told = expect(&mut events, "Stale ~a Live").await;
        assert!(format!("{:?}", told[0]).contains("restored or replaced"), "{told:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reconnection_that_hangs_is_stale_within_seconds() {
    let (Scripted { mut events, mut script, .. }, watch) = Scripted::synced(&[]).await;
    sleep(Duration::from_secs(5)).await;
    drop(watch);
    let (check, start) = (script.next().await, Instant::now());
    expect(&mut events, "Stale").await;
    assert_eq!(start.elapsed(), Duration::from_secs(5));
    check.list(&[], "10", "");
    let _watch = script.next().await.open(Encoding::Json);
    expect(&mut events, "Live").await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_is_renewed_for_hours_and_never_relisted() {
    let (Scripted { events, mut script, .. }, mut watch) = Scripted::synced(&[]).await;
    let mut wait = Duration::from_secs(60);
    for _ in 0..200 {
        sleep(wait).await;
        drop(watch);
        script.next().await.list(&[], "10", "");
        let renewal = script.next().await;
        let Verb::Watch { timeout, .. } = renewal.request().verb else { panic!("{:?}", renewal.request()) };
        (wait, watch) = (timeout, renewal.open(Encoding::Json));
    }
    assert_eq!(events.lag().events, 0);
}

#[tokio::test(start_paused = true)]
async fn a_cut_watch_resumes_from_its_last_event_or_bookmark() {
    let (Scripted { mut events, mut script, .. }, mut watch) = Scripted::synced(&[]).await;
    let bookmark = json!({"metadata": {"resourceVersion": "30"}});
    for (event_type, object, version) in [("ADDED", map("a", 20), "20"), ("BOOKMARK", bookmark, "30")] {
        watch.send(event_type, &object);
        sleep(Duration::from_secs(5)).await;
        watch.cut();
        script.next().await.list(&[], "40", "");
        let resumed = script.next().await;
        assert!(matches!(&resumed.request().verb, Verb::Watch { after, .. } if after == version));
        watch = resumed.open(Encoding::Json);
    }
    watch.send("DELETED", &map("a", 31));
    expect(&mut events, "+a -a").await;
}

#[tokio::test(start_paused = true)]
async fn a_404_alone_is_never_taken_for_deletions() {
    let (Scripted { maps, mut events, mut script, .. }, watch) = Scripted::synced(&[map("a", 1)]).await;
    watch.cut();
    for _ in 0..3 {
        script.next().await.refuse(404, "page not found");
    }
    let relist = script.next().await;
    assert!(matches!(maps.state(), State::Absent(_)) && maps.get("default", "a").unwrap().is_some());
    let _watch = relist.stream_list(&[map("a", 1)], "10");
    expect(&mut events, "Stale Live").await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_breaking_with_nothing_to_show_is_stale_and_backs_off() {
    let (Scripted { mut events, mut script, .. }, mut watch) = Scripted::synced(&[]).await;
    let start = Instant::now();
    for _ in 0..8 {
        sleep(Duration::from_secs(2)).await;
        watch.cut();
        script.next().await.list(&[], "10", "");
        watch = script.next().await.open(Encoding::Json);
    }
    assert!(start.elapsed() > Duration::from_secs(50));
    expect(&mut events, "Stale").await;
}

#[tokio::test(start_paused = true)]
async fn a_relist_tells_exactly_what_was_missed() {
    let last_known = with(map("deleted", 2), "data.state", "last");
    let before = [map("same", 1), last_known, map("changed", 3), map("reborn", 4)];
    let (Scripted { maps, mut events, mut script, .. }, watch) = Scripted::synced(&before).await;
    watch.send("ERROR", &json!({"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}));
    expect(&mut events, "Stale").await;
    assert!(matches!(maps.state(), State::Stale { .. }));

    let after = [map("same", 1), map("changed", 13), with(map("reborn", 14), "metadata.uid", "other"), map("new", 15)];
    let _watch = script.next().await.stream_list(&after, "20");
    let told = expect(&mut events, "?deleted ~changed ?reborn +reborn +new Live").await;
    let [Event::Deleted { object, .. }, Event::Updated { old, new }, ..] = &told[..] else { unreachable!() };
    assert_eq!(object.decode().unwrap().data.as_ref().unwrap()["state"], "last");
    assert_eq!((old.resource_version(), new.resource_version()), ("3", "13"));
    assert_eq!(names(&maps.list(&Query::all()).unwrap()), ["changed", "new", "reborn", "same"]);
}

#[tokio::test(start_paused = true)]
async fn failures_are_retried_ever_more_slowly_and_named() {
    let Scripted { maps, mut script, .. } = Scripted::new();
    let start = Instant::now();
    let mut rounds = 0;
    while start.elapsed() < Duration::from_secs(600) {
        script.next().await.refuse(503, "down");
        script.next().await.refuse(503, "down");
        rounds += 1;
    }
    assert!((20..50).contains(&rounds), "{rounds}");
    let error = maps.wait_for_sync(Duration::from_secs(1)).await.unwrap_err();
    assert_eq!(error.to_string(), "cannot list configmaps: down (503 Service Unavailable)");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_fails_the_wait_at_once_and_the_informer_recovers() {
    let Scripted { maps, mut events, mut script, .. } = Scripted::new();
    script.next().await.refuse(403, "no");
    script.next().await.refuse(403, "no");
    let start = Instant::now();
    assert!(matches!(maps.wait_for_sync(PATIENCE).await, Err(SyncError::Failed(_))));
    assert!(start.elapsed().is_zero() && matches!(maps.state(), State::Forbidden(_)));

    let _watch = script.next().await.stream_list(&[map("a", 1)], "10");
    expect(&mut events, "+a Synced(1)").await;
}

#[tokio::test(start_paused = true)]
async fn protobuf_with_an_unknown_field_switches_the_informer_to_json() {
    let field = |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len() as u8], bytes].concat();
    let item = [field(1, &field(1, b"a")), field(15, b"from a newer server")].concat();
    let list = [field(1, &field(2, b"10")), field(2, &item)].concat();
    let document =
        [b"k8s\0".to_vec(), field(1, &[field(1, b"v1"), field(2, b"ConfigMapList")].concat()), field(2, &list)];

    let Scripted { maps, mut events, mut script, .. } = Scripted::new();
    script.next().await.refuse(422, "no streaming");
    let first = script.next().await;
    assert_eq!(first.request().encoding, Encoding::Protobuf);
    first.open(Encoding::Protobuf).send_bytes(document.concat());
    let second = script.next().await;
    assert_eq!(second.request().encoding, Encoding::Json);
    second.list(&[with(map("a", 1), "novelty", true)], "10", "");

    expect(&mut events, "+a Synced(1)").await;
    assert_eq!(maps.get("default", "a").unwrap().unwrap().view::<serde_json::Value>().unwrap()["novelty"], true);
}

#[tokio::test(start_paused = true)]
async fn the_watch_ends_with_the_last_handle() {
    let (Scripted { informers, maps, events, .. }, watch) = Scripted::synced(&[]).await;
    drop((maps, events));
    tokio::time::timeout(Duration::from_secs(1), watch.abandoned()).await.unwrap();
    drop(informers);
}

#[tokio::test(start_paused = true)]
async fn after_a_long_outage_it_is_stale_until_it_has_listed_even_if_the_short_watch_never_ends() {
    let (Scripted { mut events, mut script, .. }, watch) = Scripted::synced(&[map("a", 5)]).await;
    drop(watch);
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(40) {
        script.next().await.refuse(503, "down");
    }
    script.next().await.list(&[], "99", "");
    let short = script.next().await.open(Encoding::Json);
    short.send("ADDED", &map("b", 11));
    let _watch = script.next().await.stream_list(&[map("b", 11)], "99");
    expect(&mut events, "Stale +b ?a Live").await;
}

#[tokio::test(start_paused = true)]
async fn lists_that_work_do_not_make_it_live_while_watches_fail() {
    let (Scripted { mut events, mut script, .. }, watch) = Scripted::synced(&[]).await;
    drop(watch);
    for _ in 0..20 {
        match script.next().await {
            list if matches!(list.request().verb, Verb::List { .. }) => list.list(&[], "10", ""),
            watch => watch.refuse(500, "broken"),
        }
    }
    expect(&mut events, "Stale").await;
    assert_eq!(events.lag().events, 0);
}

#[tokio::test(start_paused = true)]
async fn continue_tokens_that_go_round_end_the_list() {
    let Scripted { maps, mut script, .. } = Scripted::new();
    script.next().await.refuse(422, "no streaming");
    for token in ["a", "b", "a"] {
        script.next().await.list(&[], "10", token);
    }
    script.next().await;
    assert!(maps.state().failure().unwrap().to_string().contains("same continue token"));
}

#[tokio::test(start_paused = true)]
async fn absence_from_a_stale_cache_ends_no_wait() {
    let (Scripted { maps, mut events, mut script, .. }, watch) = Scripted::synced(&[]).await;
    drop(watch);
    expect(&mut events, "Stale").await;
    assert!(maps.wait_until_gone("default", "a", Duration::from_millis(100)).await.is_err());
    let gone = maps.wait_until_gone("default", "a", PATIENCE);
    script.next().await.list(&[], "10", "");
    let _watch = script.next().await.open(Encoding::Json);
    gone.await.unwrap();
}

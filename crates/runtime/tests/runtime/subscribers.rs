use std::collections::BTreeSet;
use std::future::ready;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::Event;
use kube_lookout::informer::Handlers;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep};

use crate::expect;
use crate::mirror::{Mirror, contents};
use crate::scripted::{self, Scripted, with};
use crate::served::{Served, map, version};

#[tokio::test]
async fn a_late_subscriber_gets_the_present_state_and_then_every_change() {
    let Served { server, informers, maps, events: mut early, .. } = Served::synced(&[map("a"), map("b")]).await;
    server.delete(&map("a")).await;
    expect(&mut early, "-a").await;

    let mut late = maps.subscribe();
    server.put(&with(map("b"), "data.n", "1")).await;
    expect(&mut late, "+b Synced(1) ~b").await;
    informers.stop();
    expect(&mut early, "~b").await;
    assert!(early.next().await.is_none() && late.next().await.is_none());
}

#[tokio::test]
async fn a_stalled_subscriber_delays_no_one_stays_bounded_and_ends_up_right() {
    let Served { server, maps, mut events, .. } = Served::synced(&[]).await;
    let stalled = maps.subscribe();
    let mut random = fastrand::Rng::with_seed(7);
    for step in 0..10_000 {
        let name = format!("map-{}", random.u8(..20));
        if maps.get("default", &name).unwrap().is_some() && random.u8(..4) == 0 {
            server.delete(&map(&name)).await;
            assert!(matches!(events.next().await.unwrap(), Event::Deleted { object, .. } if object.name() == name));
        } else {
            let stored = server.put(&with(map(&name), "data.step", step.to_string())).await;
            assert_eq!(events.next().await.unwrap().objects().last().unwrap().resource_version(), version(&stored));
        }
    }
    let lag = stalled.lag();
    assert!(lag.events <= 1024 + 3 * 20 && lag.merged > 5000 && !lag.time.is_zero(), "{lag:?}");

    let mut mirror = Mirror::new(stalled);
    mirror.catch_up();
    assert_eq!(mirror.objects, contents(&maps));
}

#[tokio::test]
async fn entering_a_filter_is_an_add_and_leaving_it_a_delete() {
    let red = |name, version| with(scripted::map(name, version), "metadata.labels.colour", "red");
    let (Scripted { maps, .. }, watch) = Scripted::synced(&[red("a", 1), scripted::map("b", 2)]).await;
    let mut events = maps.subscribe().matching(|map| map.labels().get("colour") == Some("red"));
    expect(&mut events, "+a Synced(1)").await;

    watch.send("MODIFIED", &scripted::map("b", 11));
    watch.send("MODIFIED", &red("b", 12));
    watch.send("MODIFIED", &red("b", 13));
    watch.send("MODIFIED", &scripted::map("a", 14));
    // The last state of each is on the other side of the filter, which no server sends.
    watch.send("DELETED", &red("a", 15));
    watch.send("DELETED", &scripted::map("b", 16));
    expect(&mut events, "+b ~b -a -b").await;
}

#[tokio::test(start_paused = true)]
async fn each_subscriber_resyncs_at_its_own_jittered_period_without_asking_the_server() {
    let Served { informers, maps, events: without, server } = Served::synced(&[map("a")]).await;
    let seconds = Duration::from_secs;
    let _informers = informers.with_resync(seconds(2));
    let never = maps.subscribe().resync(Duration::ZERO);
    for (mut events, bounds) in
        [(maps.subscribe(), 2000..=2201), (maps.subscribe().resync(seconds(4)..seconds(8)), 4000..=8001)]
    {
        expect(&mut events, "+a Synced(1)").await;
        let mut waits = BTreeSet::new();
        for _ in 0..5 {
            let start = Instant::now();
            expect(&mut events, "=a").await;
            waits.insert(start.elapsed().as_millis());
        }
        assert!(waits.len() > 1 && waits.iter().all(|wait| bounds.contains(wait)), "{waits:?}");
    }
    for quiet in [without, never] {
        let resyncs = quiet.take_until(sleep(seconds(3))).filter(|event| ready(matches!(event, Event::Resynced(_))));
        assert_eq!(resyncs.count().await, 0);
    }
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn callbacks_survive_a_panic_and_end_with_their_registration() {
    let Served { server, maps, .. } = Served::synced(&[map("a"), map("poison")]).await;
    let first = maps.get("default", "a").unwrap().unwrap();
    let (sender, mut calls) = unbounded_channel();
    let [added, updated, deleted] = [sender.clone(), sender.clone(), sender];
    let handlers = Handlers::<ConfigMap>::default()
        .on_add(move |map| {
            assert_ne!(map.name(), "poison");
            added.send(format!("+{}", map.name())).unwrap();
        })
        .on_update(move |old, new| {
            updated.send(format!("{}~{}", old.resource_version(), new.resource_version())).unwrap()
        })
        .on_delete(move |map, is_unknown| deleted.send(format!("-{} {is_unknown}", map.name())).unwrap());
    let registration = maps.subscribe().handle(handlers);
    assert!(!registration.has_synced() && registration.lag().events == 3);
    assert!(registration.synced().await);
    assert_eq!(calls.try_recv().unwrap(), "+a");

    let second = server.put(&with(map("a"), "data.n", "1")).await;
    server.delete(&map("a")).await;
    let update = format!("{}~{}", first.resource_version(), version(&second));
    assert_eq!([calls.recv().await.unwrap(), calls.recv().await.unwrap()], [&update, "-a false"]);
    drop(registration);
    server.put(&map("b")).await;
    assert_eq!(calls.recv().await, None);
}

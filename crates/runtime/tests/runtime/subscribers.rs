use std::collections::BTreeMap;

use kube_lookout::{Event, Query};

use crate::expect;
use crate::scripted::{Scripted, map};

#[tokio::test]
async fn a_late_subscriber_gets_the_present_state_and_then_every_change() {
    let (Scripted { informers, maps, events: mut early, .. }, watch) =
        Scripted::synced(&[map("a", 1), map("b", 2)]).await;
    watch.send("DELETED", &map("a", 11));
    expect(&mut early, "-a").await;

    let mut late = maps.subscribe();
    watch.send("MODIFIED", &map("b", 12));
    expect(&mut late, "+b Synced(1) ~b").await;
    informers.stop();
    expect(&mut early, "~b").await;
    assert!(early.next().await.is_none() && late.next().await.is_none());
}

#[tokio::test]
async fn a_stalled_subscriber_delays_no_one_stays_bounded_and_ends_up_right() {
    let (Scripted { maps, mut events, .. }, watch) = Scripted::synced(&[]).await;
    let mut stalled = maps.subscribe();
    let mut random = fastrand::Rng::with_seed(7);
    for version in 11..10_000 {
        let name = format!("map-{}", random.u8(..20));
        let exists = maps.get("default", &name).unwrap().is_some();
        watch.send(
            if !exists {
                "ADDED"
            } else if random.u8(..4) == 0 {
                "DELETED"
            } else {
                "MODIFIED"
            },
            &map(&name, version),
        );
        assert_eq!(events.next().await.unwrap().objects().last().unwrap().resource_version(), version.to_string());
    }
    assert!(stalled.backlog() <= 1024 + 3 * 20, "{}", stalled.backlog());

    let mut rebuilt = BTreeMap::new();
    while stalled.backlog() > 0 {
        match stalled.next().await.unwrap() {
            Event::Added(new) => assert!(rebuilt.insert(new.key(), new.resource_version().to_owned()).is_none()),
            Event::Updated { old, new } => {
                assert_eq!(rebuilt.insert(new.key(), new.resource_version().into()).unwrap(), old.resource_version());
            }
            Event::Deleted { object, .. } => assert!(rebuilt.remove(&object.key()).is_some()),
            _ => {}
        }
    }
    let cached = maps.list(&Query::all()).unwrap();
    assert_eq!(rebuilt, cached.iter().map(|map| (map.key(), map.resource_version().to_owned())).collect());
}

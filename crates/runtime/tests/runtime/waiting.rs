//! `wait_until`, and the latest state of one object.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::Informers;
use kube_lookout::informer::{ReadError, WaitError};
use kube_lookout_testkit::eventually;

use crate::rig::Rig;
use crate::scripted::{self, Scripted, with};
use crate::served::{Served, map};
use crate::{PATIENCE, expect};

#[tokio::test(start_paused = true)]
async fn a_wait_that_was_armed_first_sees_a_passing_state_among_thousands() {
    let Served { server, maps, mut events, .. } = Served::synced(&[map("a")]).await;
    let passing = maps.wait_until(|map| map.labels().get("step") == Some("3000"), PATIENCE);
    let gone = maps.wait_until_gone("default", "a", PATIENCE);
    for step in 0..4000 {
        server.put(&with(map("a"), "metadata.labels.step", step.to_string())).await;
        events.next().await;
    }
    server.delete(&map("a")).await;
    let successor = server.put(&map("a")).await;
    expect(&mut events, "-a +a").await;
    assert_eq!(passing.await.unwrap().labels().get("step"), Some("3000"));
    gone.await.unwrap();
    assert_eq!(maps.wait_until(|_| true, PATIENCE).await.unwrap().uid(), successor["metadata"]["uid"]);
    maps.wait_until_gone("default", "never", PATIENCE).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ends_without_its_condition_says_why() {
    let (Scripted { informers, maps, script, .. }, watch) = Scripted::synced(&[scripted::map("a", 1)]).await;
    let never = || maps.wait_until(|_| false, Duration::from_secs(10));
    assert!(matches!(never().await, Err(WaitError::TimedOut(..))));
    assert!(matches!(
        maps.wait_until_gone("", "a", PATIENCE).await,
        Err(WaitError::Read(ReadError::OutOfScope { .. }))
    ));
    drop((script, watch));
    assert!(matches!(never().await, Err(WaitError::Failed(_))));
    let waiting = never();
    informers.stop();
    assert!(matches!(waiting.await, Err(WaitError::Stopped(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_object_is_followed_with_the_right_to_that_name_alone() {
    let rig = Rig::new().await;
    let informers = Informers::new(rig.reader().await);
    rig.grant(rig.kubectl.namespace(), "--verb=list,watch --resource=configmaps --resource-name=settings");
    let mut settings = informers.latest::<ConfigMap>(rig.kubectl.namespace(), "settings");
    assert!(settings.next().await.unwrap().is_none());

    rig.run("create configmap other");
    rig.run("create configmap settings");
    rig.proxy.cut();
    rig.run("label configmap settings step=last");
    eventually(true, async || settings.get().unwrap().is_some_and(|map| map.labels().get("step").is_some())).await;
    assert_eq!(settings.next().await.unwrap().unwrap().labels().get("step"), Some("last"));
    rig.run("delete configmap settings");
    assert!(settings.next().await.unwrap().is_none());
}

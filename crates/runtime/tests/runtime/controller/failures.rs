//! One key's trouble, or a crowd of keys, holds up no other.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_lookout::context::{Error, Manifest, Patch};
use kube_lookout::manager::RunsOn;
use kube_lookout::{Action, Backoff, Context, Controller};
use kube_lookout_testkit::proxy::Fault;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::{Gadget, name, passes};
use crate::rig::Rig;

type Timed = UnboundedSender<(String, Instant)>;

#[tokio::test(flavor = "multi_thread")]
async fn of_a_hundred_one_panics_and_one_hangs_and_the_rest_converge() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.fill(100).await;
    let reconcile = async |map: Arc<ConfigMap>, cx: Context<ConfigMap, Timed>| {
        _ = cx.state().send((name(&map).into(), Instant::now()));
        match name(&map) {
            "map-1" => panic!("on purpose"),
            "map-2" => std::future::pending().await,
            _ => cx
                .patch(&map, Patch::Merge(json!({"metadata": {"labels": {"done": "yes"}}})))
                .await
                .map(|_| Action::done()),
        }
    };
    let (backoff, timeout) = (Backoff::new(Duration::from_millis(200), Duration::MAX), Duration::from_secs(1));
    let _running = rig.start(Controller::with_state("test", sender, reconcile).limiter(backoff).timeout(timeout)).await;
    rig.prints("get configmaps -l !done -o jsonpath={.items[*].metadata.name}", "map-1 map-2").await;

    let mut times = BTreeMap::<_, Vec<_>>::new();
    while times.get("map-2").is_none_or(|times| times.len() < 4) {
        let (name, time) = passes.next().await;
        times.entry(name).or_default().push(time);
    }
    for (name, lasts) in [("map-1", Duration::ZERO), ("map-2", timeout / 2)] {
        assert!(times[name].len() >= 4);
        assert!(
            (1..)
                .zip(times[name].windows(2))
                .all(|(failures, pair)| pair[1] - pair[0] >= lasts + backoff.delay(failures))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn counting_failures_in_status_keeps_the_back_off_and_a_spec_edit_does_not() {
    /// Four short waits, and then one that no test outlasts.
    struct Curve;
    impl kube_lookout::queue::Limiter for Curve {
        fn wait(&mut self, failures: u32, _: std::time::Instant) -> Duration {
            Duration::from_millis(if failures <= 4 { 100 << failures } else { 3_600_000 })
        }
    }
    let fail = async |gadget: Arc<Gadget>, cx: Context<Gadget, Timed>| {
        let (start, attempts) =
            (Instant::now(), gadget.status.as_ref().and_then(|status| status["attempts"].as_u64()).unwrap_or(0));
        cx.apply_status(json!({"attempts": attempts + 1})).await?;
        _ = cx.state().send((format!("attempt {} at size {}", attempts + 1, gadget.spec.size), start));
        anyhow::bail!("on purpose")
    };
    // In the second case, each echo comes before its reply.
    for reply_delay in [0, 150] {
        let (rig, (sender, mut passes)) = (Rig::new().await, passes());
        rig.gadget("a", &json!({"size": 1}));
        rig.proxy.inject(move |request| request.is_write().then_some(Fault::Delay(Duration::from_millis(reply_delay))));
        let _running = rig.start(Controller::with_state("test", sender, fail).limiter(Curve)).await;
        let mut last = passes.next().await.1;
        for failures in 1..=4 {
            let (pass, time) = passes.next().await;
            assert_eq!(pass, format!("attempt {} at size 1", failures + 1));
            assert!(time - std::mem::replace(&mut last, time) >= Duration::from_millis(100 << failures));
        }
        rig.gadget("a", &json!({"size": 2}));
        assert_eq!(passes.next().await.0, "attempt 6 at size 2");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_object_is_served_ahead_of_five_thousand_from_the_first_list() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    let manager = rig.manager().await.build().await.unwrap();
    let (contexts, maps) = (manager.contexts("test", RunsOn::Leader), manager.informer::<ConfigMap>().unwrap());
    let create = async |name: String| {
        let map = json!({"metadata": {"namespace": rig.kubectl.namespace(), "name": name}});
        contexts().create(Manifest::<ConfigMap>::partial(map)).await.unwrap();
    };
    stream::iter(0..5000).for_each_concurrent(16, |number| create(format!("old-{number}"))).await;

    let gate = Arc::new(Semaphore::new(0));
    let reconcile = async |map: Arc<ConfigMap>, cx: Context<ConfigMap, (UnboundedSender<String>, Arc<Semaphore>)>| {
        // Reading a second kind must not lift the others to the new one's priority.
        cx.get::<k8s_openapi::api::core::v1::Secret>("none").await?;
        _ = cx.state().0.send(name(&map).into());
        cx.state().1.acquire().await.unwrap().forget();
        Ok::<_, Error>(Action::done())
    };
    let (heard, mut news) = super::passes();
    let announce = kube_lookout::controller::Trigger::mapped(move |map: &kube_lookout::Object<ConfigMap>| {
        _ = heard.send(map.name().to_owned());
        [map.key()]
    });
    // With more workers, the one that takes the new key may be overtaken by any number of passes.
    let controller = Controller::with_state("test", (sender, gate.clone()), reconcile).workers(NonZeroUsize::MIN);
    let _running = super::start(manager, controller.trigger(announce));
    passes.next().await;
    assert_eq!(maps.list(&kube_lookout::Query::all()).unwrap().len(), 5000);
    create("new".into()).await;
    create("later".into()).await;
    news.until("later").await;
    gate.add_permits(5002);
    let order = passes.until("new").await;
    assert!(order.len() <= 2, "only the turn of the low priority may come first: {order:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_during_a_pass_is_neither_taken_for_an_echo_nor_vouched_for() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.gadget("a", &json!({"size": 1}));
    rig.run("label gadget a seen=yes");
    let reconcile = async |gadget: Arc<Gadget>, cx: Context<Gadget, UnboundedSender<String>>| {
        let edit = kube::api::Patch::Merge(json!({"spec": {"size": 2}}));
        let api = kube::Api::<Gadget>::namespaced(cx.client(), gadget.metadata.namespace.as_deref().unwrap());
        api.patch("a", &Default::default(), &edit).await?;
        // This changes nothing, and is answered with that edit.
        cx.patch(&gadget, Patch::Merge(json!({"metadata": {"labels": {"seen": "yes"}}}))).await?;
        _ = cx.state().send(format!("{} {}", gadget.spec.size, cx.apply_status(json!({"done": true})).await.is_ok()));
        anyhow::bail!("on purpose")
    };
    let _running = rig.start(Controller::with_state("test", sender, reconcile).retry_limit(0)).await;
    assert_eq!([passes.next().await, passes.next().await], ["1 false", "2 true"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_create_a_delete_and_a_patch_of_its_own_leave_a_failing_key_alone() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.run("create configmap failing");
    let reconcile = async |map: Arc<ConfigMap>, cx: Context<ConfigMap, UnboundedSender<String>>| {
        cx.children::<Pod>().await?;
        let pod = json!({"metadata": {"generateName": "a-"}, "spec": {"containers": [{"name": "a", "image": "none"}]}});
        cx.delete(&cx.create_child(Manifest::<Pod>::partial(pod)).await?).await?;
        cx.patch(&map, Patch::Merge(json!({"data": {"attempt": fastrand::u32(..).to_string()}}))).await?;
        _ = cx.state().send(name(&map).into());
        anyhow::bail!("on purpose")
    };
    let _running = rig.start(Controller::with_state("test", sender, reconcile).retry_limit(0)).await;
    assert_eq!(passes.next().await, "failing");
    for later in ["b", "c", "d"] {
        rig.run(&format!("create configmap {later}"));
        assert_eq!(passes.next().await, later);
    }
}

//! The figures that do not depend on timing, on generated objects as a real server sends them.

use std::sync::LazyLock;

use allocation_counter::measure;
use k8s_openapi::api::core::v1::Pod;
use kube_lookout::informer::Subscription;
use kube_lookout::source::Encoding;
use kube_lookout::{Event, Informers, Scope};
use kube_lookout_testkit::ControlPlane;
use kube_lookout_testkit::script::{self, Body};
use lookout_bench::harness::recording::{FIRST_VERSION, Recording, Variant, write_end_of_list};
use lookout_bench::workload;
use tokio::runtime::Runtime;

const PODS: usize = 1000;
/// Each recorded pod is listed as this many, so that fixed costs count for little.
const ROLLOUTS: u32 = 10;

static RECORDING: LazyLock<Recording> = LazyLock::new(|| {
    let cluster = ControlPlane::builder().start().unwrap();
    runtime().block_on(async {
        let client = cluster.client().await.unwrap();
        workload::load(&client, workload::pods(PODS, 10.0, 1)).await.unwrap();
        Recording::of_pods(&client).await.unwrap()
    })
});

/// Allocations are counted for each thread, so everything runs on the test's own.
fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn frames(event_type: &str, variant: Variant) -> impl Iterator<Item = Vec<u8>> {
    (0..PODS).map(move |pod| {
        let (mut frame, version) = (Vec::new(), FIRST_VERSION + u64::from(variant.restarts));
        RECORDING.write(Encoding::Protobuf, event_type, pod, variant, version, &mut frame);
        frame
    })
}

async fn synced(subscribers: usize) -> (Body, Vec<Subscription<Pod>>) {
    let (source, mut script) = script::new();
    let informers = Informers::new(source);
    let pods = informers.get::<Pod>(Scope::all_namespaces());
    let mut subscriptions: Vec<_> = (0..subscribers).map(|_| pods.subscribe()).collect();
    informers.start();

    let (watch, mut end) = (script.next().await.open(Encoding::Protobuf), Vec::new());
    write_end_of_list(Encoding::Protobuf, FIRST_VERSION, &mut end);
    let listed = (0..ROLLOUTS).flat_map(|rollout| frames("ADDED", Variant { rollout, restarts: 0 }));
    listed.chain([end]).for_each(|frame| watch.send_bytes(frame));
    for events in &mut subscriptions {
        let mut added = 0;
        while let Event::Added(_) = events.next().await.unwrap() {
            added += 1;
        }
        assert_eq!(added, PODS * ROLLOUTS as usize);
    }
    (watch, subscriptions)
}

#[test]
fn a_pod_is_stored_in_few_bytes() {
    LazyLock::force(&RECORDING);
    let (runtime, mut kept) = (runtime(), None);
    let heap = measure(|| kept = Some(runtime.block_on(synced(1))));
    let each = heap.bytes_current as usize / (PODS * ROLLOUTS as usize);
    assert!((300..=660).contains(&each), "{each} bytes for each pod");
}

#[test]
fn an_update_allocates_little_however_many_subscribers_hear_of_it() {
    LazyLock::force(&RECORDING);
    let runtime = runtime();
    let (watch, mut subscriptions) = runtime.block_on(synced(10));
    frames("MODIFIED", Variant { rollout: 0, restarts: 1 }).for_each(|frame| watch.send_bytes(frame));
    let heap = measure(|| {
        for events in &mut subscriptions {
            (0..PODS).for_each(|_| assert!(matches!(runtime.block_on(events.next()), Some(Event::Updated { .. }))));
        }
    });
    let each = heap.count_total as f64 / PODS as f64;
    assert!((1.0..=5.5).contains(&each), "{each} allocations for each event");
}

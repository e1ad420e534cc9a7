//! What `lookout watch` costs, in memory and in log lines, when a server misbehaves.

use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::{Fault, FaultProxy};

use crate::CLUSTER;
use crate::process::{Running, lookout};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// At a quieter level, `watch` leaves the informer's own log out.
fn watch(proxy: &FaultProxy, what: &str) -> Running {
    let mut watching = Running::start(&mut lookout(proxy.kubeconfig(), &format!("watch {what} --log-level debug")));
    assert_eq!(watching.event()["type"], "SYNCED");
    watching
}

#[tokio::test(flavor = "multi_thread")]
async fn input_past_a_limit_is_refused_before_it_ends_and_in_bounded_memory() {
    let kubectl = CLUSTER.kubectl().in_new_namespace().unwrap();
    let endless = |start: &str, filler: u8| [start.as_bytes(), &vec![filler; 150 << 20]].concat();
    let event = r#"{"type":"ADDED","object":{"metadata":{"name":"a"},"data":"#;
    for (content_type, body) in [
        (PROTOBUF, endless("", 0xff)),
        ("application/json", endless(&format!("{event}\""), b'x')),
        ("application/json", endless(event, b'[')),
    ] {
        let proxy = FaultProxy::start(&CLUSTER).await.unwrap();
        let mut watching = watch(&proxy, &format!("cm -n {} -o json", kubectl.namespace()));
        eventually(1, async || proxy.open_watches()).await;
        let mut fault = Some(Fault::Reply { code: 200, content_type, body: body.into(), ends: false });
        proxy.inject(move |request| fault.take_if(|_| request.is_resumed_watch()));
        proxy.cut();
        watching.stderr.until("larger than the limit of 32 MiB");
        let name = format!("later-{}", watching.child.id());
        kubectl.run(["create", "configmap", &name]).unwrap();
        watching.stdout.until(&name);
        assert!(watching.peak_mib() < 100, "{} MiB", watching.peak_mib());
        kubectl.run(["delete", "configmap", &name]).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_that_repeats_is_logged_once() {
    let proxy = FaultProxy::start(&CLUSTER).await.unwrap();
    let page = Fault::Reply { code: 502, content_type: "text/html", body: "<h1>\nBad Gateway</h1>".into(), ends: true };
    for fault in [Fault::Cut, Fault::Throttle(0), page] {
        let mut watching = watch(&proxy, "namespace/default -o none");
        proxy.inject(move |_| Some(fault.clone()));
        proxy.take_requests();
        proxy.cut();
        let mut attempts = 0;
        eventually(true, async || {
            attempts += proxy.take_requests().len();
            attempts >= 3
        })
        .await;
        proxy.heal();
        // The cut, the failure that follows it, and the recovery.
        let log = watching.stderr.through("up to date again");
        assert!(log.iter().filter(|line| !line.contains(" DEBUG ")).count() <= 3, "{log:#?}");
    }
}

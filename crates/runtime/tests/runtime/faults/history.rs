//! The server's history runs out, lags, or is rewritten.

use kube_lookout::Event;
use kube_lookout_testkit::ControlPlane;
use kube_lookout_testkit::proxy::Fault;

use crate::expect;
use crate::rig::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_that_ends_in_410_tells_exactly_what_was_missed() {
    let rig = Rig::new().await;
    rig.fill(4).await;
    let mut maps = rig.watch().await;
    rig.converge(&mut maps).await;
    let (last_known, mut events) = (maps.mirror.objects.values().next().unwrap().clone(), maps.informer.subscribe());

    rig.cut_off(&maps).await;
    rig.run("annotate configmap map-0 map-1 note=first");
    rig.run("annotate configmap map-1 note=second --overwrite");
    rig.run("delete configmap map-0 map-2");
    rig.run("create configmap map-2");
    let mut faults = [Fault::Expire].into_iter();
    rig.proxy.inject(move |request| request.is_resumed_watch().then(|| faults.next())?);

    let told = rig.converge(&mut maps).await;
    assert!(
        ["Stale ?map-0 ~map-1 ?map-2 +map-2 Live", "Stale ?map-0 ?map-2 +map-2 ~map-1 Live"].contains(&&*told),
        "{told}"
    );
    while !events.has_synced() {
        events.next().await;
    }
    let Event::Deleted { object, .. } = &expect(&mut events, "Stale ?map-0").await[1] else { unreachable!() };
    assert_eq!(*object.decode().unwrap(), last_known);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_outage_is_resumed_with_every_state_and_no_relist() {
    let rig = Rig::new().await;
    let mut maps = rig.watch().await;
    rig.converge(&mut maps).await;

    rig.cut_off(&maps).await;
    rig.run("create configmap brief");
    rig.run("delete configmap brief");
    rig.run("create configmap lasting");
    rig.proxy.take_requests();
    rig.proxy.heal();
    assert_eq!(rig.converge(&mut maps).await.replace(" Live", ""), "Stale +brief -brief +lasting");
    assert!(rig.proxy.take_requests().iter().all(|request| request.is_history_check() || request.is_resumed_watch()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_against_a_lagging_server_shows_nothing_older() {
    let rig = Rig::new().await;
    rig.run("create configmap deleted");
    let old_list = rig.run(&format!("get --raw /api/v1/namespaces/{}/configmaps", rig.kubectl.namespace()));
    rig.run("delete configmap deleted");
    rig.run("create configmap current");

    // A server may answer from a lagging cache whenever a list names a version.
    for can_stream in [true, false] {
        let lagging =
            Fault::Reply { code: 200, content_type: "application/json", body: old_list.clone().into(), ends: true };
        rig.proxy.inject(move |request| match request.parameter("resourceVersion") {
            _ if request.is_streaming_list() && !can_stream => Some(Fault::Status(422)),
            Some(version) if !request.is_resumed_watch() || version == "0" => Some(lagging.clone()),
            _ => None,
        });
        assert_eq!(rig.converge(&mut rig.watch().await).await, "+current Synced(1)");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_restored_from_a_backup_is_noticed_and_relisted() {
    let cluster = ControlPlane::builder().start().unwrap();
    let rig = Rig::on(&cluster).await;
    rig.fill(3).await;
    let backup = cluster.back_up().unwrap();
    let mut maps = rig.watch().await;
    rig.converge(&mut maps).await;
    // Enough that the restarted server's own writes do not catch up.
    let elsewhere = Rig::on(&cluster).await;
    elsewhere.fill(200).await;
    rig.run("annotate configmap map-1 note=lost");
    rig.run("delete configmap map-2");
    rig.run("create configmap lost");
    rig.converge(&mut maps).await;

    rig.cut_off(&maps).await;
    cluster.restore(&backup).unwrap();
    rig.proxy.take_requests();
    rig.proxy.heal();
    let told = rig.converge(&mut maps).await;
    assert_eq!(told, "Stale ?lost ~map-1 +map-2 Live");
    // Between the check and the list, it never trusted the old version.
    let requests = rig.proxy.take_requests();
    assert!(requests.iter().find(|request| !request.is_history_check()).unwrap().is_streaming_list());
}

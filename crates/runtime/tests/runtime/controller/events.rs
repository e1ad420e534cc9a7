use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube_lookout::context::Target;
use kube_lookout::events::{Event, Recorder};
use kube_lookout_testkit::proxy::Fault;

use crate::rig::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn kubectl_describes_events_with_repeats_folded_and_spam_dropped() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await;
    (0..7).for_each(|_| cx.record(Event::warning("Stuck", "é".repeat(2000))));
    (0..40).for_each(|number| cx.record(Event::normal(&format!("Step{number}"), "went well")));
    let namespace = cx.get::<Namespace>(rig.kubectl.namespace()).await.unwrap().unwrap();
    cx.recorder().record(&namespace, Event::normal("Wide", "no namespace").action("Test").related(&namespace));
    cx.recorder().flush().await;

    let described = rig.run("describe configmap owner");
    let stuck: Vec<_> = described.lines().filter(|line| line.contains("Stuck")).collect();
    assert!(
        matches!(stuck[..], [line] if line.contains("Warning") && line.contains("(x7 over") && line.contains(" test ")),
        "{described}"
    );
    let dropped = cx.recorder().dropped();
    assert_eq!((described.matches("went well").count(), dropped.spam, dropped.failed), (25, 15, 0));
    let selector = format!("--field-selector=involvedObject.name={}", rig.kubectl.namespace());
    assert_eq!(rig.run(&format!("get events -n default {selector} -o jsonpath={{..reason}}")), "Wide");
}

#[tokio::test(flavor = "multi_thread")]
async fn recording_never_waits_and_what_is_lost_is_counted() {
    let rig = Rig::new().await;
    let recorder = Recorder::new(rig.proxy.client().await.unwrap(), "test");
    let record = || {
        recorder.record(
            Target::<ConfigMap>::named(rig.kubectl.namespace(), "a"),
            Event::normal(&fastrand::u32(..).to_string(), ""),
        )
    };
    rig.proxy.inject(|_| Some(Fault::Status(403)));
    record();
    recorder.flush().await;
    assert_eq!(recorder.dropped().failed, 1);

    rig.proxy.inject(|_| Some(Fault::Freeze));
    (0..1500).for_each(|_| record());
    assert!((499..=500).contains(&recorder.dropped().overflow));
}

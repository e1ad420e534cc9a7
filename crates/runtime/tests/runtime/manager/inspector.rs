use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_lookout::context::{Manifest, Patch};
use kube_lookout::{Action, Context, Controller};
use kube_lookout_testkit::eventually;
use serde_json::{Value, json};

use super::browser::Browser;
use super::{Replica, lasting_election};
use crate::controller::name;
use crate::rig::Rig;

const MARKUP: &str = "<img src=x onerror=\"document.title='taken'\"></script>";
/// The second is the first in Base64.
const HIDDEN: [&str; 3] = ["hunter2", "aHVudGVyMg", "within-a-body"];

async fn reconcile(map: Arc<ConfigMap>, cx: Context<ConfigMap>) -> anyhow::Result<Action> {
    match name(&map) {
        "broken" => anyhow::bail!("cannot parse {MARKUP}"),
        "restless" => {
            _ = cx.patch(&map, Patch::Merge(json!({"data": {"random": fastrand::u64(..).to_string()}}))).await?
        }
        "clumsy" => {
            let secret = json!({"metadata": {"name": "refused"}, "data": {"password": [HIDDEN[0]]}});
            cx.create(Manifest::<Secret>::partial(secret)).await?;
        }
        _ => {
            let Some(source) = cx.get::<Secret>("source").await? else { return Ok(Action::done()) };
            cx.create(Manifest::<Secret>::partial(json!({"metadata": {"name": "copy"}, "data": source.data}))).await?;
        }
    }
    Ok(Action::done())
}

/// A controller with one key of each temper, once `steady` has been woken by a Secret and has copied it.
async fn scene() -> (Rig, Replica) {
    let rig = Rig::new().await;
    for name in ["steady", "broken", "restless", "clumsy"] {
        rig.run(&format!("create configmap {name} --from-literal=text={}", HIDDEN[2]));
    }
    let builder = rig.manager().await.election(lasting_election(&rig));
    let replica =
        Replica::start(builder, |manager| manager.add(Controller::new("copier", reconcile).reads::<Secret>())).await;
    eventually(1, async || runs(&rig, &replica, "steady").len()).await;
    rig.run(&format!("create secret generic source --from-literal=password={}", HIDDEN[0]));
    eventually(2, async || runs(&rig, &replica, "steady").len()).await;
    eventually([2., 1.], async || {
        ["failing", "hot"].map(|sort| replica.metric(&format!("lookout_controller_{sort}_keys")))
    })
    .await;
    (rig, replica)
}

fn runs(rig: &Rig, replica: &Replica, name: &str) -> Vec<Value> {
    let (_, text) =
        replica.get(&format!("/inspector/key.json?controller=copier&key={}/{name}", rig.kubectl.namespace()));
    serde_json::from_str::<Value>(&text).unwrap()["runs"].as_array().unwrap().clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_json_tells_why_a_key_ran_and_has_nothing_from_within_an_object() {
    let (rig, replica) = scene().await;
    let (namespace, steady) = (rig.kubectl.namespace(), runs(&rig, &replica, "steady"));
    let told = |run: &Value| {
        let steps = ["reads", "writes"].iter().flat_map(|sort| run[sort]["listed"].as_array().unwrap());
        let steps = steps.map(|note| format!("; {}: {}", note["step"].as_str().unwrap(), note["outcome"]));
        let text = std::iter::once(run["wokenBy"].to_string()).chain(steps).collect::<String>();
        text.replace(namespace, "NS").replace(|c: char| c.is_numeric() || c == '"', "")
    };
    let expected = [
        "[secrets NS/source appeared]; get configmaps NS/steady: version ; get secrets NS/source: version ; \
         create secrets NS/copy: version ",
        "[the controller started]; get configmaps NS/steady: version ; get secrets NS/source: absent",
    ];
    assert_eq!(steady.iter().map(told).collect::<Vec<_>>(), expected);

    let overview: Value = serde_json::from_str(&replica.get("/inspector.json").1).unwrap();
    let (controller, informer) = (&overview["controllers"][0], &overview["informers"][0]);
    assert_eq!(json!([informer["resource"], informer["state"], informer["objects"]]), json!(["configmaps", "live", 4]));
    assert_eq!(controller["failing"]["keys"][0]["error"], format!("cannot parse {MARKUP}"));
    assert_eq!(controller["hot"]["keys"][0]["key"], format!("{namespace}/restless"));

    let histories = ["steady", "restless", "clumsy"].map(|name| runs(&rig, &replica, name));
    let everything = format!("{overview} {} {}", json!(histories), replica.get("/metrics").1);
    assert!(HIDDEN.iter().all(|text| !everything.contains(text)), "{everything}");
    assert_eq!(
        [replica.get("/inspector/key.json?controller=x&key=y").0, replica.get("/inspector/key.json").0],
        [404, 400]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn the_page_shows_it_all_as_text_in_chromium() {
    let ((rig, replica), browser) = (scene().await, Browser::start());
    let namespace = rig.kubectl.namespace();
    let shows = async |selector: &str, texts: &[&str]| {
        let missing = async || {
            let shown = browser.text(selector);
            texts
                .iter()
                .find(|text| !shown.contains(**text))
                .map_or(String::new(), |text| format!("{text} is not in {shown}"))
        };
        eventually("", missing).await;
    };
    browser.open(&replica.url);
    shows("#controllers", &["copier", "Failing (2)", MARKUP, "In a hot loop (1)", "Depth: at most", "Wait: at most"])
        .await;
    shows("#informers", &["configmaps", "secrets", "live", "KiB"]).await;
    shows("header", &["is held by this replica"]).await;
    eventually(true, async || browser.evaluate("document.querySelector('polyline').points.length > 5")).await;

    eventually(true, async || browser.click(&format!("//a[.='{namespace}/broken']"))).await;
    shows("#runs", &["failed", MARKUP]).await;
    assert!(browser.retype("//input[@id='key']", &format!("{MARKUP}\n")));
    shows("#runs", &["remembers no run of", MARKUP]).await;
    assert!(browser.retype("//input[@id='key']", &format!("{namespace}/steady")) && browser.click("//button"));
    shows(
        "#runs",
        &["Woken by", "the controller started", &format!("{namespace}/source"), &format!("{namespace}/copy")],
    )
    .await;
    std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/inspector.png"), browser.screenshot()).unwrap();

    assert_eq!(browser.evaluate("[document.title, document.images.length]"), json!(["test inspector", 0]));
    assert!(HIDDEN.iter().all(|text| !browser.text("body").contains(text)));
    assert_eq!(browser.errors(), json!([]));
    replica.stop.cancel();
    shows("#trouble", &["out of date"]).await;
    eventually(false, async || browser.evaluate("document.getElementById('trouble').hidden")).await;
}

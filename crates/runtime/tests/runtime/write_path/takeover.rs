//! Today's Website operator takes over from that of the last release.

use std::process::{Child, Command, Stdio};

use kube_lookout::Manager;
use kube_lookout_testkit::ControlPlane;
use serde_json::json;

use super::{Operator, Pokes, Rig};
use crate::controller::website::{CRD, operator};

struct Released(Child);

impl Drop for Released {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python and the git history, to build the last release"]
async fn what_the_released_website_operator_made_is_neither_deleted_nor_restarted() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/released-operator");
    let built = Command::new(script).stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success());
    // The released program watches every namespace, so it gets a cluster of its own.
    let cluster = ControlPlane::builder().start().unwrap();
    let rig = Rig::on(&cluster).await;
    rig.kubectl.apply(CRD).unwrap();
    rig.run("wait --for=condition=Established crd --all");
    rig.run("create configmap pages");
    for name in ["blog", "shop"] {
        let spec = json!({"content": "pages", "exposed": true});
        let site =
            json!({"apiVersion": "lookout.example/v1", "kind": "Website", "metadata": {"name": name}, "spec": spec});
        rig.kubectl.apply(site.to_string()).unwrap();
    }
    let mut command = Command::new(String::from_utf8(built.stdout).unwrap().trim());
    let mut released = Released(command.env("KUBECONFIG", cluster.kubeconfig()).stdout(Stdio::null()).spawn().unwrap());
    rig.shows("websites", "{.items[*].status.conditions[0].reason}", "Deployed Deployed").await;
    assert!(Command::new("kill").arg(released.0.id().to_string()).status().unwrap().success());
    assert!(released.0.wait().unwrap().success());

    // Today's operator never applies this Service, and must still know it as its own.
    rig.run(r#"patch website shop --type=merge -p {"spec":{"exposed":false}}"#);
    let untouched = || {
        let versions = rig.read("deployment/blog deployment/shop service/blog", "{.items[*].metadata.resourceVersion}");
        (versions, rig.read("website blog", "{.status}"))
    };
    let before = untouched();
    let pokes = Pokes::default();
    let builder = Manager::builder("website-operator").client(rig.proxy.client().await.unwrap()).leader_election();
    let websites = pokes.controller("websites", operator::reconcile);
    let _operator = Operator::start(builder, |manager| manager.add(websites)).await;
    rig.has("services", "blog").await;
    pokes.settle(&rig, "website blog").await;
    assert_eq!(rig.deleted(), ["services/shop"]);
    assert_eq!(untouched(), before);
}

//! The example operator, whole.

#[path = "../../../examples/website/operator.rs"]
pub(crate) mod operator;

use std::future::pending;
use std::sync::{Arc, LazyLock};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube_lookout::context::{Error, Manifest, Patch};
use kube_lookout::{Action, Context, Controller, Manager, Scope};
use kube_lookout_testkit::{CrashCheck, Kubectl, eventually};
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use self::operator::Website;
use super::{install, passes};
use crate::rig::Rig;
use crate::{CLUSTER, run};

pub(crate) const CRD: &str = include_str!("../../../examples/website/crd.yaml");
const REASON: &str = "get website blog -o jsonpath={..conditions[0].reason}/{..conditions[0].observedGeneration}";
const VERSIONS: &str = "get websites,deployments,services -o jsonpath={.items[*].metadata.resourceVersion}";

fn apply_site(kubectl: &Kubectl, exposed: bool) {
    static INSTALLED: LazyLock<()> = LazyLock::new(|| install(CRD, "websites.lookout.example"));
    LazyLock::force(&INSTALLED);
    let spec = json!({"content": "pages", "exposed": exposed});
    kubectl
        .apply(
            json!({"apiVersion": "lookout.example/v1", "kind": "Website", "metadata": {"name": "blog"}, "spec": spec})
                .to_string(),
        )
        .unwrap();
}

async fn manager(client: kube::Client, namespace: String) -> Manager {
    Manager::builder("test").client(client).scope(Scope::namespaces([namespace])).build().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn once_converged_it_makes_no_write_and_a_restart_changes_nothing() {
    let rig = Rig::new().await;
    let start = async || {
        let (sender, passes) = passes();
        let reconcile = async |site: Arc<Website>, cx: Context<Website>, sender: UnboundedSender<String>| {
            let poked = site.labels().get("poked").cloned().unwrap_or_default();
            operator::reconcile(site, cx).await.inspect(|_| _ = sender.send(poked))
        };
        (rig.start(Controller::new("websites", move |site, cx| reconcile(site, cx, sender.clone()))).await, passes)
    };
    apply_site(&rig.kubectl, true);
    let (running, mut passes) = start().await;
    rig.prints(REASON, "NoContent/1").await;
    eventually(true, async || rig.run("describe website blog").contains("there is no ConfigMap \"pages\"\n")).await;
    rig.run("create configmap pages");
    rig.prints(REASON, "Deployed/1").await;

    for drift in ["scale deployment blog --replicas=7", r#"patch service blog -p {"spec":{"selector":{"extra":"a"}}}"#]
    {
        rig.run(drift);
        rig.prints("get deployment/blog service/blog -o jsonpath={..spec.replicas}{..selector.extra}", "1").await;
    }
    rig.run("label website blog poked=1");
    passes.until("1").await;
    rig.take_writes();
    rig.run("annotate deployment/blog service/blog configmap/pages note=unrelated");
    rig.run("label website blog poked=2 --overwrite");
    passes.until("2").await;
    assert!(rig.take_writes().is_empty());

    drop(running);
    let before = rig.run(VERSIONS);
    let (_running, mut passes) = start().await;
    passes.until("2").await;
    assert_eq!((rig.take_writes().len(), rig.run(VERSIONS)), (3, before));
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_at_each_write_it_ends_as_if_left_alone() {
    apply_site(&CLUSTER.kubectl().in_new_namespace().unwrap(), false);
    let check = CrashCheck::new(&CLUSTER, "websites,deployments,services", async |client, namespace| {
        let manager = manager(client, namespace).await;
        manager.add(Controller::new("websites", operator::reconcile));
        manager.run_until(pending()).await.unwrap();
    });
    let crashes = check.run(async |kubectl| {
        run(kubectl, "create configmap pages");
        for (exposed, expected) in [(true, "Deployed/1"), (false, "Deployed/2")] {
            apply_site(kubectl, exposed);
            eventually(expected, async || run(kubectl, REASON)).await;
        }
    });
    assert!(crashes.await.unwrap() >= 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_crash_check_catches_an_operator_that_relies_on_its_own_note() {
    async fn careless(map: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Error> {
        if map.labels().is_empty() {
            cx.create_child(Manifest::<Secret>::partial(json!({"metadata": {"generateName": "child-"}}))).await?;
            cx.patch(&map, Patch::Merge(json!({"metadata": {"labels": {"done": "yes"}}}))).await?;
        }
        Ok(Action::done())
    }
    let check = CrashCheck::new(&CLUSTER, "secrets", async |client, namespace| {
        let manager = manager(client, namespace).await;
        manager.add(Controller::new("careless", careless));
        manager.run_until(pending()).await.unwrap();
    });
    let outcome = check.run(async |kubectl| {
        run(kubectl, "create configmap a");
        eventually("configmap/a\n", async || run(kubectl, "get configmaps -l done -o name")).await;
    });
    assert!(outcome.await.unwrap_err().to_string().starts_with("killed just after write 1,"));
}

#[test]
fn the_tutorial_shows_the_code_that_is_tested() {
    let tutorial = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tutorial.md")).unwrap();
    let sources =
        [include_str!("../../../examples/website/main.rs"), include_str!("../../../examples/website/operator.rs")];
    let blocks: Vec<_> = tutorial.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let mut rest = sources.concat();
    for block in blocks {
        assert!(rest.contains(block), "{block}");
        rest = rest.replacen(block, "", 1);
    }
    assert!(rest.lines().all(|line| line.is_empty() || line.starts_with("//!")), "{rest}");
}

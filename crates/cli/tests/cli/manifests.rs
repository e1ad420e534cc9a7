use kube_lookout_testkit::{ControlPlane, eventually};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::errors::kubeconfig_with;
use crate::process::{Running, lookout, success};
use crate::workload::{creators, scale};

#[tokio::test(flavor = "multi_thread")]
async fn the_deployments_own_command_does_all_its_work_with_the_printed_rights() {
    let strict =
        ControlPlane::builder().api_server_flag("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
    let (cluster, folder) = (strict.start().unwrap(), tempfile::tempdir().unwrap());
    let kubectl = cluster.kubectl();
    let run = |line: &str| kubectl.run(line.split(' ')).unwrap_or_else(|error| error.to_string());
    let config = folder.path().join("config.yaml");
    run("create namespace operators");
    run("label namespace operators pod-security.kubernetes.io/warn=restricted");

    for (namespace, flags) in [("plain", ""), ("sharded", "--shards=2")] {
        std::fs::write(&config, "replicaset: {workers: 3}").unwrap();
        let line = format!(
            "manifests --controllers=*,scheduler,-garbage-collector,-namespace,-resourcequota -n operators --name={namespace} --image=example/lookout:1 {flags}"
        );
        let printed = success(lookout("", &line).arg("--config").arg(&config));
        kubectl.run_with_input(["apply", "--server-side", "--warnings-as-errors", "-f=-"], printed).unwrap();

        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap();
        kubeconfig["users"][0]["user"] =
            json!({"token": run(&format!("create token {namespace} -n operators")).trim()});
        std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        std::fs::write(
            &config,
            run(&format!("get configmap {namespace} -n operators -o=jsonpath={{.data.config\\.yaml}}")),
        )
        .unwrap();
        let arguments = run(&format!("get deployment {namespace} -n operators -o=jsonpath={{..args[*]}}"));
        let arguments = arguments.replace(":8080", "127.0.0.1:0").replace("/etc/lookout/", "");
        let mut running = Running::start(lookout("kubeconfig", &arguments).current_dir(&folder));
        let mut log = running.stderr.through("starting");
        assert_eq!(running.admin().metric(&["max_concurrent_reconciles", "replicaset"]), 3);

        run(&format!("create namespace {namespace}"));
        run(&format!("run orphan -n {namespace} --image=none --labels=app=web"));
        scale(&kubectl, &[namespace], 3);
        let of_pods = |path: &str| run(&format!("get pods -n {namespace} -o=jsonpath={{.items[*]{path}}}"));
        eventually("Unschedulable Unschedulable Unschedulable", async || of_pods(".status.conditions[0].reason")).await;
        scale(&kubectl, &[namespace], 1);
        eventually(1, async || creators(&kubectl, namespace).len()).await;
        let status = json!({"allocatable": {"pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]});
        kubectl
            .apply(
                json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "only"}, "status": status}).to_string(),
            )
            .unwrap();
        run("taint node only node.kubernetes.io/not-ready-");
        eventually("only", async || of_pods(".spec.nodeName")).await;
        eventually("serviceaccount/default\n", async || run(&format!("get serviceaccounts -n {namespace} -o=name")))
            .await;
        eventually(true, async || run(&format!("get events -n {namespace}")).contains("SuccessfulDelete")).await;
        run("delete node only");

        running.signal("TERM");
        log.extend(running.stderr.through("released"));
        assert!(
            running.child.wait().unwrap().success()
                && log
                    .iter()
                    .all(|line| [" INFO ", "FailedScheduling", "is deprecated"].iter().any(|it| line.contains(it))),
            "{log:#?}"
        );
        for deed in ["get secrets", "delete nodes", "update leases -n kube-system"] {
            assert!(
                !run(&format!("auth can-i {deed} --as=system:serviceaccount:operators:{namespace}")).contains("yes")
            );
        }
    }
    assert_eq!(success(&mut lookout("", "manifests --crds-only")), "");
}

#[test]
fn a_controller_that_lacks_a_right_ends_the_process_with_the_cause() {
    let kubectl = CLUSTER.kubectl();
    kubectl.apply(success(&mut lookout("", "manifests --controllers=serviceaccount --name=narrow"))).unwrap();
    let kubeconfig = kubeconfig_with(
        "/users/0/user/token",
        kubectl.run(["create", "token", "narrow", "-n=kube-system"]).unwrap().trim(),
    );
    let mut running = Running::start(&mut lookout(
        kubeconfig.path(),
        "run --controllers=replicaset --leader-elect-resource-name=narrow",
    ));
    let error = running.stderr.until("error: ");
    assert!(error.contains("the replicaset controller cannot start") && error.contains("forbidden"), "{error}");
    assert_eq!(running.child.wait().unwrap().code(), Some(1));
    assert_eq!(
        kubectl.run(["get", "lease/narrow", "-n=kube-system", "-o=jsonpath={.spec.holderIdentity}"]).unwrap(),
        ""
    );
}

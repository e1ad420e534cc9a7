use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kube_lookout_testkit::{Binaries, eventually};
use serde_json::json;

use crate::process::{Running, assert_fails, lookout, success};

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs kubectl in a shell, after the `export` line that `dev` printed.
fn kubectl(export: &str, line: &str) -> String {
    let (program, cache) = (Binaries::locate(None).unwrap().kubectl, tempfile::tempdir().unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{export}; \"$0\" {line}")]).arg(program);
    success(shell.env("KUBECACHEDIR", cache.path()).env_remove("KUBERNETES_SERVICE_HOST"))
}

/// The servers and their supervisors all work within the cluster's folder.
fn processes_in(folder: &Path) -> usize {
    let folders =
        fs::read_dir("/proc").unwrap().filter_map(|process| fs::read_link(process.ok()?.path().join("cwd")).ok());
    folders.filter(|working| working.starts_with(folder)).count()
}

#[tokio::test]
async fn the_example_runs_and_its_folder_brings_it_back() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("my $cluster's files");
    let mut command = lookout("", "dev --nodes 2 --controllers *,-cronjob --dir");
    command.arg(&folder);
    let mut dev = Running::start(
        command.arg("--apply").arg(source("../../examples")).arg("--apply").arg(source("tests/cli/widgets.yaml")),
    );
    let export = dev.stdout.until("export KUBECONFIG=");
    let progress = [(); 3].map(|()| dev.stdout.through(" ready")).concat().join("\n");
    assert_eq!([" created", " scheduled on node-"].map(|step| progress.matches(step).count()), [3, 3], "{progress}");
    assert_eq!(kubectl(&export, "get nodes,widgets -o name"), "node/node-1\nnode/node-2\nwidget.cli.example/small\n");

    kubectl(&export, "create cronjob nightly --image=none --schedule=@daily");
    let log = dev.stderr.through("WARN nothing will act on the CronJob default/nightly");
    assert!(!log.iter().any(|line| line.contains("starting to watch") || line.contains("deprecated")), "{log:#?}");
    kubectl(&export, "create quota none --hard=count/replicasets.apps=0");
    kubectl(&export, "create deployment refused --image=none");
    assert!(dev.stderr.until("; retrying").contains("default/refused"));
    kubectl(&export, "delete quota/none deployment/refused --cascade=foreground");
    assert_eq!(
        kubectl(&export, "get endpoints,endpointslices -l '!app' -o 'jsonpath={..ports[*].name}'"),
        "https https"
    );
    // After the restart, nothing answers for this webhook.
    let rule =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["*"]});
    let hook = json!({
        "name": "down.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
    });
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "down"}, "webhooks": [hook],
    });
    kubectl(&export, &format!("create -f - <<'END'\n{policy}\nEND"));
    let pods = kubectl(&export, "get pods -o name");
    assert!(processes_in(&folder) > 0);
    assert_eq!(dev.end("INT"), Some(0));
    assert!(processes_in(&folder) == 0 && !folder.join("kubeconfig").exists());

    let mut again = Running::start(lookout("", "dev --dir").arg(&folder));
    again.stdout.until("export KUBECONFIG=");
    assert_eq!(kubectl(&export, "get pods -o name"), pods);
    kubectl(&export, "delete validatingwebhookconfiguration down");
    eventually(true, async || kubectl(&export, "top pods --no-headers || true").lines().count() == 3).await;
    again.end("KILL");
    eventually((0, false), async || (processes_in(&folder), folder.join("kubeconfig").exists())).await;
}

#[tokio::test]
async fn a_bare_cluster_has_no_nodes_and_leaves_nothing_behind_when_killed() {
    let temporary = tempfile::tempdir().unwrap();
    let mut dev = Running::start(lookout("", "dev --bare").env("TMPDIR", temporary.path()));
    let export = dev.stdout.until("export KUBECONFIG=");
    assert_eq!(kubectl(&export, "run web --image=none -o name"), "pod/web\n");
    assert_eq!(kubectl(&export, "get nodes,serviceaccounts -o name"), "");

    assert!(processes_in(temporary.path()) > 0);
    assert_eq!(dev.end("KILL"), None);
    eventually((0, 0), async || (processes_in(temporary.path()), fs::read_dir(&temporary).unwrap().count())).await;
}

#[test]
fn manifests_are_applied_as_people_save_them() {
    let yaml = |name| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  word: café\n");
    let json =
        |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"word": "café"}});
    let files: [(&str, Vec<u8>); _] = [
        ("bom.yaml", format!("\u{feff}{}", yaml("a").replace('\n', "\r\n")).into()),
        ("commented-out.yaml", "# kind: ConfigMap\n---\n".into()),
        ("documents.yml", format!("---\n# nothing\n---\n{}---\n{}---\n", yaml("b"), yaml("c")).into()),
        ("empty.yaml", Vec::new()),
        ("list.json", json!({"apiVersion": "v1", "kind": "List", "items": [json("d"), json("e")]}).to_string().into()),
        ("notes.txt", "not a manifest".into()),
        ("utf-16.yaml", format!("\u{feff}{}", yaml("f")).encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let mut dev = Running::start(lookout("", "dev --bare --apply .").current_dir(&folder));
    let export = dev.stdout.until("export KUBECONFIG=");
    assert_eq!(
        kubectl(&export, "get configmaps a b c d e f -o 'jsonpath={.items[*].data.word}'"),
        ["café"; 6].join(" ")
    );
    assert_eq!(dev.end("INT"), Some(0));

    assert_fails(lookout("", "dev --bare --apply empty.yaml").current_dir(&folder), 1, &["hold no object"]);
}

#[test]
fn a_manifest_that_the_server_refuses_ends_it_with_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndate: {}\n").unwrap();
    assert_fails(
        lookout("", "dev --apply").arg(file.path()),
        1,
        &[file.path().to_str().unwrap(), "unknown field \"date\""],
    );
}

#[tokio::test]
async fn controllers_that_are_named_run_upstream_beside_the_others() {
    let mut dev =
        Running::start(&mut lookout("", "dev --nodes 1 --upstream-controllers replicaset,scheduler,daemonset"));
    let export = dev.stdout.until("export KUBECONFIG=");
    kubectl(&export, "create deployment web --image=none");
    kubectl(&export, "rollout status deployment/web --timeout=120s");
    let makers = kubectl(&export, "get replicasets,pods -o jsonpath='{.items[*].metadata.managedFields[0].manager}'");
    assert_eq!(makers, "deployment kube-controller-manager");
    eventually("default-scheduler", async || {
        kubectl(&export, "get events --field-selector=reason=Scheduled -o jsonpath={..reportingComponent}")
    })
    .await;
    kubectl(&export, "annotate pods --all lookout/cpu-usage=70m");
    eventually(true, async || kubectl(&export, "top pods || true").contains(" 70m ")).await;
    assert_eq!(dev.end("TERM"), Some(0));

    let mut wrong = Running::start(&mut lookout("", "dev --upstream-controllers nonsense"));
    assert!(wrong.stderr.until("is not in the list of known controllers").contains("nonsense"));
    assert_eq!(wrong.child.wait().unwrap().code(), Some(1));
}

#[tokio::test]
async fn a_tenants_deployment_runs_in_the_shared_cluster_and_its_volume_shows_there_alone() {
    let mut dev = Running::start(&mut lookout("", "dev --tenants 2"));
    let [one, two] = ["tenant-1: ", "tenant-2: "]
        .map(|start| dev.stdout.until(start).replace(&format!("{start}kubectl --kubeconfig"), "export KUBECONFIG"));
    let shared = dev.stdout.until("export KUBECONFIG=");
    kubectl(&one, &format!("apply -f '{}'", source("tests/cli/database.yaml").display()));
    kubectl(&one, "rollout status deployment/database --timeout=120s");
    kubectl(&one, "wait pvc/data --for=jsonpath={.status.phase}=Bound --timeout=120s");
    assert_eq!(kubectl(&shared, "get pods -n tenant-1-default -o name"), kubectl(&one, "get pods -o name"));
    assert_eq!(kubectl(&shared, "get pv -o name"), kubectl(&one, "get pv -o name"));
    assert_eq!(kubectl(&one, "get pv -o jsonpath={..claimRef.namespace}"), "default");
    assert_eq!(kubectl(&two, "get pv,pvc,pods,nodes -A -o name"), "");

    kubectl(&one, "delete deployment,pvc --all --timeout=120s");
    for cluster in [&one, &shared] {
        eventually("", async || kubectl(cluster, "get pv,pvc,pods -A -o name")).await;
    }
    assert_eq!(dev.end("INT"), Some(0));
}

#[test]
fn simulated_nodes_boot_a_virtual_machine() {
    let mut command = lookout("", "dev --controllers *,vm,vmi,vmi-replicaset,vmi-preset --apply");
    let mut dev = Running::start(command.arg(source("tests/cli/machine.yaml")));
    let export = dev.stdout.until("export KUBECONFIG=");
    kubectl(&export, "wait vm/small --for=condition=Ready --timeout=120s");
    assert!(kubectl(&export, "get vmis").contains("Running"));
}

/// What kubectl says at each step of a day's work.
fn operate_the_boutique(flags: &str) -> Vec<String> {
    let mut command = lookout("", &format!("dev {flags} --apply"));
    let mut dev = Running::start(command.arg(source("../../../shared/data/manifests/online-boutique.yaml")));
    let export = dev.stdout.until("export KUBECONFIG=");
    let (done, pods) = ("rollout status deployment/frontend --timeout=120s | tail -1", "get pods -l app=frontend");
    let drain = "drain node-1 --delete-emptydir-data";
    let steps = [
        "rollout status deployment --timeout=120s | grep -c successfully",
        "set image deployment/frontend server=other",
        done,
        "rollout undo deployment/frontend",
        done,
        "rollout history deployment/frontend",
        "scale deployment/frontend --replicas=3",
        done,
        "create pdb frontend --selector=app=frontend --min-available=3",
        "wait pdb/frontend --for=jsonpath={.status.currentHealthy}=3",
        &format!("{drain} --timeout=3s 2>&1 | grep -o -m1 'violate.*budget'"),
        "patch pdb frontend -p '{\"spec\":{\"minAvailable\":2}}'",
        &format!("{drain} --timeout=120s | tail -1"),
        "wait pdb/frontend --for=jsonpath={.status.disruptionsAllowed}=1 --timeout=120s",
        "rollout status deployment --timeout=120s | grep -c successfully",
        &format!("{pods} --field-selector=spec.nodeName=node-1 -o name"),
        "get deployments -o custom-columns=:.metadata.name,:.status.availableReplicas,:..containers[*].image,:..initContainers[*].image",
    ];
    steps.map(|step| kubectl(&export, step)).into()
}

#[test]
#[ignore = "needs ../shared"]
fn the_online_boutique_is_rolled_scaled_and_drained_as_on_upstream() {
    let ours = operate_the_boutique("");
    assert!(ours[0] == "12\n" && ours[10].contains("violate") && ours[12].contains("drained"), "{ours:#?}");
    assert_eq!(
        ours,
        operate_the_boutique("--upstream-controllers deployment,replicaset,disruption,garbage-collector,scheduler")
    );
}

#[tokio::test]
async fn a_claim_gets_a_folder_of_the_default_class_which_goes_with_it() {
    let mut dev = Running::start(&mut lookout("", "dev --nodes 1"));
    let export = dev.stdout.until("export KUBECONFIG=");
    let spec = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    kubectl(
        &export,
        &format!(
            "apply -f - <<END\n{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data}}, {spec}}}\nEND"
        ),
    );
    kubectl(&export, "wait pvc/data --for=jsonpath={.status.phase}=Bound --timeout=120s");
    let folder = PathBuf::from(kubectl(&export, "get pv -o jsonpath={..hostPath.path}"));
    assert!(folder.is_dir());
    kubectl(&export, "delete pvc data");
    eventually((String::new(), false), async || (kubectl(&export, "get pv -o name"), folder.exists())).await;
    assert!(kubectl(&export, "get configmap kube-root-ca.crt -o yaml").contains("BEGIN CERTIFICATE"));
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn cassandra_comes_up_in_order_and_its_namespace_leaves_nothing_behind() {
    let mut dev = Running::start(&mut lookout("", "dev"));
    let export = dev.stdout.until("export KUBECONFIG=");
    let run = |line: &str| kubectl(&export, &format!("--namespace=db {line}"));
    for number in 0..3 {
        let spec =
            "{storageClassName: fast, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /none}}";
        run(&format!(
            "apply -f - <<END\n{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: fast-{number}}}, spec: {spec}}}\nEND"
        ));
    }
    run("create namespace db");
    run(&format!("apply -f '{}'", source("../../../shared/data/manifests/cassandra-statefulset.yaml").display()));
    let lines = [(); 3].map(|()| dev.stdout.through(" ready")).concat();
    let steps = lines
        .iter()
        .filter(|line| line.contains("cassandra-") && (line.contains(" created") || line.contains(" ready")));
    let order = String::from_iter(steps.map(|line| &line.split_once("cassandra-").unwrap().1[..1]));
    assert_eq!((&*order, &*run("get pvc -o jsonpath={..phase}")), ("001122", "Bound Bound Bound"), "{lines:#?}");

    run("delete namespace db --timeout=120s");
    let kinds = run("api-resources --namespaced --verbs=list,delete -o name").trim().replace('\n', ",");
    assert_eq!(run(&format!("get {kinds} -o name")), "");
    eventually("Released Released Released", async || run("get pv -o jsonpath={..phase}")).await;
}

#[test]
#[ignore = "needs ../shared"]
fn kube_prometheus_becomes_ready_with_no_upstream_controller() {
    let mut dev = Running::start(&mut lookout("", "dev"));
    let export = dev.stdout.until("export KUBECONFIG=");
    let run = |line: &str| kubectl(&export, &format!("--namespace=monitoring {line}"));
    run("create namespace monitoring");
    // The file has only the workloads.
    let manifests = source("../../../shared/data/manifests/kube-prometheus-workloads.yaml");
    for line in std::fs::read_to_string(&manifests).unwrap().lines() {
        if let Some(account) = line.trim().strip_prefix("serviceAccountName: ") {
            run(&format!("create serviceaccount {account}"));
        }
    }
    run(&format!("apply -f '{}'", manifests.display()));
    assert_eq!(run("rollout status deployments,daemonsets --timeout=120s").matches("successfully").count(), 6);
    assert_eq!(run("get pods -o jsonpath={..phase}"), ["Running"; 9].join(" "));
}

/// 0.1.0 made the folder, and `objects.txt` in it lists what that release had stored. Each volume has a file with its name.
#[test]
fn a_folder_of_the_first_format_opens_with_its_objects_and_volumes_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut tar = std::process::Command::new("tar");
    assert!(
        tar.arg("-xzf")
            .arg(source("tests/cli/folder-format-1.tar.gz"))
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let stored = std::fs::read_to_string(folder.path().join("objects.txt")).unwrap();
    let mut dev = Running::start(lookout("", "dev --dir").arg(folder.path()));
    let export = dev.stdout.until("export KUBECONFIG=");
    // The controllers have been through what was there by the time that they have done this.
    kubectl(&export, "create deployment proof --image=none --namespace=kube-public");
    kubectl(&export, "rollout status deployment/proof --namespace=kube-public --timeout=120s");
    kubectl(&export, "delete deployment/proof --namespace=kube-public --cascade=foreground --timeout=120s");

    let kinds = "pods,deployments,replicasets,statefulsets,jobs,secrets,pvc,pv,nodes,widgets";
    let line = r#"{.kind} {.metadata['name','uid','resourceVersion']}{"\n"}"#.replace('"', r#"\""#);
    let listed = kubectl(&export, &format!(r#"get {kinds} -o "jsonpath={{range .items[*]}}{line}{{end}}""#));
    assert_eq!(BTreeSet::from_iter(listed.lines()), BTreeSet::from_iter(stored.lines()));
    for volume in stored.lines().filter_map(|line| line.strip_prefix("PersistentVolume ")?.split(' ').next()) {
        let file = folder.path().join("volumes").join(volume).join("file");
        assert_eq!(std::fs::read_to_string(file).unwrap().trim(), volume);
    }
}

use std::io::Read;
use std::process::{Command, Stdio};

use kube_lookout_testkit::proxy::{Fault, FaultProxy};
use kube_lookout_testkit::{ControlPlane, Kubectl};
use serde_json::{Value, json};

use crate::CLUSTER;
use crate::process::{Running, lookout, success};

fn watch(kubectl: &Kubectl, line: &str) -> Command {
    lookout(CLUSTER.kubeconfig(), &format!("watch -n {} {line}", kubectl.namespace()))
}

fn run(kubectl: &Kubectl, line: &str) -> String {
    kubectl.run(line.split(' ')).unwrap()
}

/// The server's JSON, without the nulls that protobuf cannot carry.
fn get(kubectl: &Kubectl, line: &str) -> Value {
    let mut object: Value = serde_json::from_str(&run(kubectl, &format!("get {line} -o json"))).unwrap();
    object["metadata"].as_object_mut().unwrap().retain(|_, member| !member.is_null());
    object
}

#[test]
fn each_change_to_a_pod_is_printed_as_the_servers_json() {
    let kubectl = CLUSTER.kubectl().in_new_namespace().unwrap();
    run(&kubectl, "run web --image=none");
    let first = get(&kubectl, "pod web");
    let mut watching = Running::start(&mut watch(&kubectl, "po -o json"));
    assert_eq!(watching.event(), json!({"type": "ADDED", "object": first}));
    assert_eq!(watching.stdout.until(""), r#"{"type":"SYNCED","count":1}"#);

    run(&kubectl, "label pod web tier=front");
    assert_eq!(watching.event(), json!({"type": "MODIFIED", "object": get(&kubectl, "pod web"), "old": first}));
    let whole = success(&mut watch(&kubectl, "pod/web -o json --show-managed-fields --exit-after-sync"));
    let whole: Value = serde_json::from_str(whole.lines().next().unwrap()).unwrap();
    assert_eq!(whole["object"], get(&kubectl, "pod web --show-managed-fields"));

    run(&kubectl, "delete pod web");
    let deleted: Value = serde_json::from_str(&watching.stdout.until("DELETED")).unwrap();
    assert_eq!((&deleted["object"]["metadata"]["name"], &deleted["finalStateUnknown"]), (&json!("web"), &json!(false)));
    assert_eq!(watching.end("INT"), Some(0));
}

#[test]
fn a_custom_resource_can_be_awaited_and_each_change_is_printed() {
    let kubectl = CLUSTER.kubectl().in_new_namespace().unwrap();
    let mut watching = Running::start(&mut watch(&kubectl, "wd --wait-for-resource -o json"));
    watching.stderr.until("no resource \"wd\"");
    kubectl.apply(include_str!("widgets.yaml").split("---").next().unwrap()).unwrap();
    assert_eq!(watching.event(), json!({"type": "SYNCED", "count": 0}));

    kubectl.apply(include_str!("widgets.yaml")).unwrap();
    let first = get(&kubectl, "widget small");
    assert_eq!(watching.event(), json!({"type": "ADDED", "object": first}));
    run(&kubectl, r#"patch widget small --type=merge -p {"spec":{"ratio":0.1}}"#);
    assert_eq!(watching.event(), json!({"type": "MODIFIED", "object": get(&kubectl, "widget small"), "old": first}));
    run(&kubectl, "delete widget small");
    assert_eq!(watching.event()["type"], "DELETED");
    assert_eq!(watching.end("TERM"), Some(0));
}

#[test]
fn resources_namespaces_names_and_selectors_choose_the_objects() {
    let [first, second] = [(); 2].map(|()| CLUSTER.kubectl().in_new_namespace().unwrap());
    run(&first, "run a --image=none --labels=app=web");
    run(&first, "run b --image=none");
    run(&first, "create configmap a");
    run(&second, "run c --image=none --labels=app=web");
    for (line, count) in [
        ("pods", 2),
        ("pods,cm,Pod", 3),
        ("pods,cm a", 2),
        ("all", 2),
        ("pod/b", 1),
        ("pods a,metadata.name=a", 0),
        ("pods -l app=web", 1),
        ("pods --field-selector metadata.name!=a", 1),
        (&format!("pods -n {} -l app", second.namespace()), 2),
        (&format!("pods -A --field-selector metadata.namespace={}", second.namespace()), 1),
        ("namespace/default", 1),
    ] {
        let printed = success(&mut watch(&first, &format!("{line} -o none --exit-after-sync")));
        assert_eq!(printed, format!("{{\"type\":\"SYNCED\",\"count\":{count}}}\n"), "{line}");
    }
}

#[test]
fn the_forms_for_people_show_changes_but_no_secret_and_no_control_character() {
    let kubectl = CLUSTER.kubectl().in_new_namespace().unwrap();
    let apply = |password: &str, note: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": {"password": password}});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes"}, "data": {"note": note}});
        kubectl.apply(format!("{secret}{map}")).unwrap();
    };
    apply("b2xk", "old");
    let [mut table, mut diff] =
        ["table", "diff"].map(|form| Running::start(&mut watch(&kubectl, &format!("secrets,cm -o {form}"))));
    assert!(table.stdout.through("SYNCED")[0].starts_with("TIME"));
    diff.stdout.until("SYNCED 2 objects");
    apply("bmV3", "\u{1b}[2J\u{9b}");
    run(&kubectl, "delete secret/login configmap/notes");

    let [table, diff] =
        [&mut table, &mut diff].map(|form| [(); 2].map(|()| form.stdout.through("DELETED")).concat().join("\n"));
    assert!(table.contains("secret/login") && table.contains("data.password"), "{table}");
    assert!(diff.contains("  - data.password: ***\n  + data.password: ***"), "{diff}");
    assert!(diff.contains("  - data.note: \"old\"\n  + data.note: \"\\u001b[2J\\u{9b}\""), "{diff}");
    for hidden in ["b2xk", "bmV3", "\u{1b}", "\u{9b}"] {
        assert!(!table.contains(hidden) && !diff.contains(hidden), "{hidden:?} in {table}{diff}");
    }
}

#[test]
fn kubectl_reads_the_yaml_back_as_the_same_text() {
    let kubectl = CLUSTER.kubectl().in_new_namespace().unwrap();
    let tricky = [
        "yes",
        "N",
        "off",
        "null",
        "~",
        "",
        "1e3",
        "0o7",
        "010",
        "0x1F",
        "1_000",
        "1:30",
        "2026-01-02",
        ".inf",
        "=",
        "<<",
    ];
    let awkward = [
        "a: b",
        "# c",
        "- d",
        " e ",
        "f\n\n",
        "\n g\n---\nh",
        "\t",
        "\r\n",
        "\u{1b}",
        "\u{85}",
        "\u{2028}",
        "\u{feff}",
        "'\"",
    ];
    let long = ["word  ".repeat(40), format!("{} \n {}", "a ".repeat(60), "b ".repeat(60))];
    let parts =
        ["", "a", " ", "\n", "\t", "\r", "\0", "\u{7f}", "\u{85}", "\u{a0}", "\u{2029}", "\u{fffe}", "#", ":", "a\nb"];
    let mixed =
        Vec::from_iter(parts.iter().flat_map(|a| parts.iter().flat_map(move |b| parts.map(|c| format!("{a}{b}{c}")))));
    let values = tricky.into_iter().chain(awkward).chain(long.iter().chain(&mixed).map(|text| &**text));
    let mut data: Value = values.enumerate().map(|(number, text)| (number.to_string(), text)).collect();
    data["on"] = json!("key");
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "text"}, "data": data});
    let path = format!("/api/v1/namespaces/{}/configmaps", kubectl.namespace());
    kubectl.run_with_input(["create", "--raw", &path, "-f", "-"], map.to_string()).unwrap();

    let yaml = success(&mut watch(&kubectl, "cm -o yaml --exit-after-sync"));
    let added = yaml.strip_suffix("---\ntype: SYNCED\ncount: 1\n").unwrap();
    let wrapped = format!("{added}apiVersion: example/v1\nkind: Event\nmetadata: {{name: a}}\n");
    let read = kubectl.run_with_input(["label", "--local", "-f", "-", "a=b", "-o", "json"], wrapped).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&read).unwrap()["object"]["data"], data, "{yaml}");
}

#[test]
fn a_closed_pipe_ends_it_quietly_even_with_nothing_to_print() {
    let mut command = lookout(CLUSTER.kubeconfig(), "watch namespace/default -o none");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn an_outage_is_printed_as_stale_and_then_live() {
    let cluster = ControlPlane::builder().start().unwrap();
    let mut watching = Running::start(&mut lookout(cluster.kubeconfig(), "watch pods,cm -o none"));
    assert_eq!(watching.event()["type"], "SYNCED");
    cluster.kill_api_server();
    let stale = watching.event();
    assert!(stale["type"] == "STALE" && stale["reason"].as_str().unwrap().starts_with("cannot "), "{stale}");
    cluster.restart_api_server().unwrap();
    assert_eq!(watching.stdout.until("LIVE"), r#"{"type":"LIVE"}"#);
}

#[test]
fn namespaces_can_be_chosen_by_label_and_metadata_fetched_alone() {
    let kubectl = CLUSTER.kubectl().in_new_namespace().unwrap();
    let namespace = kubectl.namespace();
    run(&kubectl, "create secret generic login --from-literal=password=secret");
    let line = format!("watch secrets --namespace-selector team={namespace} --metadata-only -o json");
    let mut watching = Running::start(&mut lookout(CLUSTER.kubeconfig(), &line));
    assert_eq!(watching.event(), json!({"type": "SYNCED", "count": 0}));

    run(&kubectl, &format!("label namespace {namespace} team={namespace}"));
    let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": get(&kubectl, "secret login")["metadata"]});
    assert_eq!(watching.event(), json!({"type": "ADDED", "object": object}));
    run(&kubectl, &format!("label namespace {namespace} team-"));
    assert_eq!(watching.event(), json!({"type": "DELETED", "object": object, "finalStateUnknown": true}));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_line_names_its_context_and_a_frozen_one_holds_up_no_other() {
    let (kubectl, proxy) = (CLUSTER.kubectl().in_new_namespace().unwrap(), FaultProxy::start(&CLUSTER).await.unwrap());
    let read = |path: &std::path::Path| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
    let (mut both, file) = (read(&CLUSTER.kubeconfig()), tempfile::NamedTempFile::new().unwrap());
    let (near, far) =
        (both["clusters"][0]["cluster"].take(), read(proxy.kubeconfig())["clusters"][0]["cluster"].take());
    both["clusters"] = json!([{"name": "near", "cluster": near}, {"name": "far", "cluster": far}]);
    let context = |name| json!({"name": name, "context": {"cluster": name, "user": both["users"][0]["name"]}});
    both["contexts"] = json!(["near", "far"].map(context));
    std::fs::write(&file, both.to_string()).unwrap();
    let watch =
        |flags| lookout(&file, &format!("watch cm -n {} --context near --context far {flags}", kubectl.namespace()));

    run(&kubectl, "create configmap first");
    let table = success(&mut watch("--exit-after-sync"));
    let rows = |cluster| table.lines().filter(|line| line.contains(cluster)).count();
    assert_eq!(["CLUSTER", "near", "far"].map(rows), [1, 2, 2], "{table}");

    proxy.inject(|_| Some(Fault::Freeze));
    let mut watching = Running::start(&mut watch("-o json"));
    assert_eq!(watching.event()["cluster"], "near");
    assert_eq!(watching.event(), json!({"type": "SYNCED", "count": 1, "cluster": "near"}));
    assert_eq!(watching.end("INT"), Some(0));
}

#[test]
fn the_deepest_object_that_the_server_stores_is_printed_in_every_format() {
    let kubectl = CLUSTER.kubectl().in_new_namespace().unwrap();
    let definition = include_str!("widgets.yaml").split("---").next().unwrap().replace("cli.example", "deep.example");
    kubectl.apply(definition.replace(", shortNames: [wd]", "")).unwrap();
    run(&kubectl, "wait crd/widgets.deep.example --for=condition=Established");
    let formats = ["json", "yaml", "diff"];
    let mut watches =
        formats.map(|format| Running::start(&mut watch(&kubectl, &format!("widgets.deep.example -o {format}"))));
    watches.iter_mut().for_each(|watching| drop(watching.stdout.until("SYNCED")));

    let nested = format!("{}\"bottom\"{}", "[".repeat(9000), "]".repeat(9000));
    let widget =
        format!(r#"{{"apiVersion":"deep.example/v1","kind":"Widget","metadata":{{"name":"deep"}},"spec":{nested}}}"#);
    let path = format!("/apis/deep.example/v1/namespaces/{}/widgets", kubectl.namespace());
    kubectl.run_with_input(["create", "--raw", &path, "-f", "-"], widget).unwrap();
    run(&kubectl, r#"patch widgets.deep.example deep --type=merge -p {"spec":"flat"}"#);
    assert!(watches[0].stdout.until("ADDED").contains(&nested));
    for mut watching in watches {
        watching.stdout.until("\"bottom\"");
        assert_eq!(watching.end("INT"), Some(0));
    }
}

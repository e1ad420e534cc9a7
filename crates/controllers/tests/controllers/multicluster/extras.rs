//! The kinds that the syncer takes only if its settings ask.

use kube_lookout_controllers::Config;
use serde_json::{Value, json};

use super::Trio;
use crate::objects::{NAMES, list, object, pod};
use crate::scenario::{Side, until};

fn with(setting: &str, value: impl Into<Value>) -> Config {
    Config::default().set("tenant-syncer", setting, value).unwrap()
}

#[test]
fn an_ingress_goes_down_and_its_address_comes_up() {
    let trio = Trio::lock();
    let _syncer = trio.syncer(with("ingresses", true));
    let [own, shared] = trio.namespace(0, "ingresses");
    let default = json!({
        "metadata": {"annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}},
        "spec": {"controller": "example.com/edge"},
    });
    shared.put(&object("networking.k8s.io/v1", "IngressClass", "edge", default));
    let ingress = |service: &str| {
        let spec = json!({"defaultBackend": {"service": {"name": service, "port": {"number": 80}}}});
        object("networking.k8s.io/v1", "Ingress", "web", json!({"spec": spec}))
    };
    // Admission sees the class through a cache.
    until(&true, || {
        let dry_run = ["create", "--dry-run=server", "--namespace=default", "-o=json", "-f=-"];
        trio.host.plane.kubectl().run_with_input(dry_run, ingress("a").to_string()).unwrap().contains(r#""edge""#)
    });
    for service in ["first", "second"] {
        own.put(&ingress(service));
        shared.shows("ingress web", "{..service.name} {.spec.ingressClassName}", &format!("{service} edge"));
    }
    let status = r#"{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.7"}]}}}"#;
    shared.tell(&format!("patch ingress web --subresource=status -p={status}"));
    own.shows("ingress web", "{..ingress[0].ip}", "192.0.2.7");

    own.tell("annotate ingress web nginx.ingress.kubernetes.io/auth-type=basic");
    own.shows("events --field-selector=reason=NotSupported", "{.items[0].involvedObject.name}", "web");
    shared.shows("ingresses", NAMES, "");
    own.shows("ingress web", "{.status.loadBalancer}", "{}");
    own.tell("annotate ingress web nginx.ingress.kubernetes.io/auth-type-");
    shared.shows("ingresses", NAMES, "web");
    own.tell("delete ingress web");
    shared.shows("ingresses", NAMES, "");
    shared.tell("delete ingressclass edge");
}

#[test]
fn a_pod_keeps_only_a_public_priority_class() {
    let trio = Trio::lock();
    let _syncer = trio.syncer(with("priorityClasses", true));
    let [own, shared] = trio.namespace(0, "priorities");
    shared.tell("create priorityclass offered --value=10");
    shared.tell("create priorityclass reserved --value=1000");
    own.tell("create priorityclass reserved --value=5");
    shared.tell("label priorityclass offered tenancy.x-k8s.io/super.public=true");
    own.shows("priorityclass offered", "{.value}", "10");

    for class in ["offered", "reserved"] {
        let manifest = pod(class, json!({"spec": {"priorityClassName": class}})).to_string();
        // Admission sees the class through a cache.
        until(&true, || own.run_with_input(["create", "-f=-"], &manifest).is_ok());
    }
    shared.shows("pod offered", "{.spec.priority}", "10");
    shared.shows("pod reserved", "{.spec.priority}", "0");
    own.shows("events --field-selector=reason=NotSupported", "{..involvedObject.name}", "reserved");

    shared.tell("label priorityclass offered tenancy.x-k8s.io/super.public-");
    own.shows("priorityclass offered", "{.value}", "");
    assert_eq!(own.read("priorityclass reserved", "{.value}"), "5");
    own.tell("delete pods --all --timeout=120s");
    shared.shows("pods", NAMES, "");
}

fn definition(plural: &str, kind: &str, subresources: &Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name: &str| json!({"name": name, "served": true, "storage": name == "v2", "schema": schema, "subresources": subresources});
    let spec = json!({
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": plural, "kind": kind},
        "versions": [version("v1"), version("v2")],
    });
    let name = format!("{plural}.example.com");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}))
}

#[test]
fn a_chosen_custom_resource_goes_down_and_its_status_comes_up() {
    let trio = Trio::lock();
    let config = with("customResources", json!(["widgets.example.com/v1", "notes.example.com/v1"]));
    let syncer = trio.syncer(config);
    let [own, shared] = trio.namespace(0, "custom");
    let widgets = definition("widgets", "Widget", &json!({"status": {}}));
    let [other, its_copies] = trio.namespace(1, "custom");
    trio.others[1].install(&definition("widgets", "Widget", &json!({})).to_string());
    other.put(&object("example.com/v1", "Widget", "private", json!({"status": {"disk": "kept"}})));
    let others = [definition("notes", "Note", &json!({})), definition("secrecies", "Secrecy", &json!({}))];
    trio.host.install(&list(others.into_iter().chain([widgets.clone()])).to_string());
    let served = "{.spec.versions[?(@.storage==true)].name} {.status.conditions[?(@.type=='Established')].status}";
    own.shows("crd widgets.example.com", served, "v1 True");
    own.shows("crd notes.example.com", served, "v1 True");

    let widget = |name: &str, size: u32| object("example.com/v1", "Widget", name, json!({"spec": {"size": size}}));
    let note = object("example.com/v1", "Note", "a", json!({"text": "hello", "status": {"forged": true}}));
    let manifest = list([widget("a", 1), widget("b", 1), note]).to_string();
    until(&true, || own.run_with_input(["apply", "-f=-"], &manifest).is_ok());
    shared.shows("widgets.v1.example.com", NAMES, "a b");
    shared.shows("notes.v1.example.com a", "{.text}{.status}", "hello");
    shared.tell(r#"patch notes.v1.example.com a --type=merge -p={"status":{"read":true}}"#);
    own.shows("note a", "{.status}", r#"{"read":true}"#);
    assert_eq!(own.read("crds", NAMES), "notes.example.com widgets.example.com");

    // The repair of this drift puts the copy's generation ahead of the original's.
    shared.put(&widget("a", 9));
    shared.shows("widget a", "{.spec.size} {.metadata.generation}", "1 3");
    let status = r#"{"status":{"observedGeneration":3,"conditions":[{"type":"Ready","observedGeneration":1}]}}"#;
    shared.tell(&format!("patch widget a --subresource=status --type=merge -p={status}"));
    let generations = "{.metadata.generation} {.status.observedGeneration} {..conditions[0].observedGeneration}";
    own.shows("widget a", generations, "1 1 0");
    own.put(&widget("a", 2));
    shared.shows("widget a", "{.spec.size}", "2");
    own.shows("widget a", generations, "2 1 1");

    drop(syncer);
    until(&0, || trio.proxies[0].open_watches());
    own.tell("delete widget b");
    // An operator may give what it makes the annotations of its custom resource.
    let inherited: Value = shared.read("widget a", "{.metadata.annotations}").parse().unwrap();
    let child = |kind, name| object("v1", kind, name, json!({"metadata": {"annotations": inherited}}));
    shared.put(&list([child("Secret", "a-password"), child("ConfigMap", "a")]));
    let _syncer = trio.syncer(with("customResources", "widgets.example.com/v2"));
    shared.shows("widgets", NAMES, "a");
    own.shows("crd widgets.example.com", served, "v2 True");

    let uid = own.read("widget a", "{.metadata.uid}");
    shared.tell("delete crd widgets.example.com --timeout=120s");
    trio.host.install(&widgets.to_string());
    shared.shows("widget a", "{.spec.size}", "2");
    assert_eq!(own.read("widget a", "{.metadata.uid}"), uid);
    assert_eq!(shared.read("secret/a-password configmap/a", "{.items[*].kind}"), "Secret ConfigMap");
    assert_eq!(its_copies.read("widgets", NAMES), "");
    assert_eq!(other.read("widget private", "{.status.disk}"), "kept");
}

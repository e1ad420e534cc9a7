//! Typed conversions under server-side apply, which sends them objects with fields left out.

use kube_lookout::webhook::{Conversions, Webhooks};
use kube_lookout_testkit::{InstalledWebhooks, WebhookHost};
use serde_json::{Value, json};

use super::Replica;
use crate::rig::Rig;

/// Each test has a group of its own, as a definition names one webhook.
macro_rules! versions {
    ($module:ident, $group:literal) => {
        mod $module {
            use kube::CustomResource;
            use serde::{Deserialize, Serialize};

            use super::*;

            pub(super) const GROUP: &str = $group;

            #[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
            #[kube(group = $group, version = "v1", kind = "Proxy", root = "V1", namespaced)]
            #[kube(plural = "proxies", status = "OldStatus", schema = "disabled")]
            pub(super) struct OldSpec {
                address: String,
                minutes: u64,
                mode: Mode,
                routes: Vec<OldRoute>,
                note: Option<String>,
                #[serde(default)]
                paused: bool,
            }

            #[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
            #[kube(group = $group, version = "v2", kind = "Proxy", root = "V2", namespaced)]
            #[kube(plural = "proxies", status = "NewStatus", schema = "disabled")]
            pub(super) struct NewSpec {
                listen: Listen,
                seconds: u64,
                mode: Mode,
                backends: Vec<Backend>,
                comment: Option<String>,
                #[serde(default)]
                suspended: bool,
            }

            pub(super) fn conversions() -> Conversions {
                Conversions::default().with(upgrade).with(downgrade)
            }

            async fn upgrade(old: V1) -> anyhow::Result<V2> {
                let OldSpec { address, minutes, mode, routes, note, paused } = old.spec;
                let Some((host, port)) = address.split_once(':') else { anyhow::bail!("the address has no port") };
                let backend = |it: OldRoute| Backend { name: it.name, service: it.target, weight: it.share };
                let spec = NewSpec {
                    listen: Listen { host: host.into(), port: port.parse()? },
                    seconds: minutes * 60,
                    mode,
                    backends: routes.into_iter().map(backend).collect(),
                    comment: note,
                    suspended: paused,
                };
                let status = old.status.map(|it| NewStatus { state: it.phase, available: it.ready, since: it.since });
                Ok(V2 { metadata: old.metadata, spec, status })
            }

            async fn downgrade(new: V2) -> anyhow::Result<V1> {
                let NewSpec { listen, seconds, mode, backends, comment, suspended } = new.spec;
                anyhow::ensure!(seconds % 60 == 0, "v1 has only whole minutes");
                let route = |it: Backend| OldRoute { name: it.name, target: it.service, share: it.weight };
                let spec = OldSpec {
                    address: format!("{}:{}", listen.host, listen.port),
                    minutes: seconds / 60,
                    mode,
                    routes: backends.into_iter().map(route).collect(),
                    note: comment,
                    paused: suspended,
                };
                let status = new.status.map(|it| OldStatus { phase: it.state, ready: it.available, since: it.since });
                Ok(V1 { metadata: new.metadata, spec, status })
            }
        }
    };
}
versions!(upgraded, "upgraded.example");
versions!(shared, "shared.example");
versions!(dropped, "dropped.example");
versions!(reported, "reported.example");
versions!(malformed, "malformed.example");

type Time = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
enum Mode {
    Http,
    Tcp,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
struct OldRoute {
    name: String,
    target: String,
    share: u8,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
struct OldStatus {
    phase: String,
    ready: u32,
    since: Time,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
struct Listen {
    host: String,
    port: u16,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
struct Backend {
    name: String,
    service: String,
    weight: u8,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
struct NewStatus {
    state: String,
    available: u32,
    since: Time,
}

/// A served definition, which stores v1, with one object named `a`.
struct Proxies {
    rig: Rig,
    group: &'static str,
    _webhook: (WebhookHost, InstalledWebhooks, Replica),
}

impl Proxies {
    async fn serve(group: &'static str, conversions: Conversions) -> Self {
        let rig = Rig::new().await;
        let host = WebhookHost::new().unwrap();
        let webhooks = Webhooks::default().convert("/convert", conversions);
        let server = webhooks.listen("127.0.0.1:0", host.certificate()).await.unwrap();
        let installed = host.install(&rig.kubectl, server.address(), definition(group).to_string()).unwrap();
        let replica = Replica::start(rig.manager().await, |manager| manager.add_webhooks(server)).await;
        Self { rig, group, _webhook: (host, installed, replica) }
    }

    fn try_apply(&self, manager: &str, version: &str, mut body: Value, flags: &[&str]) -> Result<String, String> {
        body["apiVersion"] = json!(format!("{}/{version}", self.group));
        body["kind"] = json!("Proxy");
        body["metadata"]["name"] = json!("a");
        let arguments = [&["apply", "--server-side", "-f=-", "--field-manager", manager], flags].concat();
        self.rig.kubectl.run_with_input(arguments, body.to_string()).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn apply(&self, manager: &str, version: &str, spec: &Value) {
        self.try_apply(manager, version, json!({"spec": spec}), &[]).unwrap();
    }

    fn get(&self, version: &str) -> Value {
        let line = format!("get proxies.{version}.{} a -o=json --show-managed-fields", self.group);
        serde_json::from_str(&self.rig.run(&line)).unwrap()
    }

    /// The fields of the spec or status that a manager owns.
    fn owned(&self, manager: &str, part: &str) -> Vec<String> {
        let object = self.get("v1");
        let entries = object["metadata"]["managedFields"].as_array().unwrap();
        let entry = entries.iter().find(|entry| entry["manager"] == manager).unwrap();
        let fields = entry["fieldsV1"][format!("f:{part}")].as_object().unwrap();
        let mut names: Vec<String> = fields.keys().map(|key| key.replace("f:", "")).collect();
        names.sort();
        names
    }
}

/// Without its webhook, the definition would be broken for the other tests on this server.
impl Drop for Proxies {
    fn drop(&mut self) {
        _ = self.rig.kubectl.run(["delete", "crd", &format!("proxies.{}", self.group)]);
    }
}

fn definition(group: &str) -> Value {
    let [text, number, flag] = ["string", "integer", "boolean"].map(|name| json!({"type": name}));
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let list = |properties: Value| {
        let item = json!({"type": "object", "required": ["name"], "properties": properties});
        json!({"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"], "items": item})
    };
    let version = |name: &str, spec: Value, status: Value| {
        let schema = json!({"openAPIV3Schema": object(json!({"spec": object(spec), "status": object(status)}))});
        json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": {"status": {}}})
    };
    let routes = list(json!({"name": text, "target": text, "share": number}));
    let old = version(
        "v1",
        json!({"address": text, "minutes": number, "mode": text, "routes": routes, "note": text, "paused": flag}),
        json!({"phase": text, "ready": number, "since": text}),
    );
    let listen = object(json!({"host": text, "port": number}));
    let backends = list(json!({"name": text, "service": text, "weight": number}));
    let new = version(
        "v2",
        json!({"listen": listen, "seconds": number, "mode": text, "backends": backends, "comment": text, "suspended": flag}),
        json!({"state": text, "available": number, "since": text}),
    );
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://a.example/convert"}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("proxies.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Proxy", "plural": "proxies"},
            "versions": [old, new],
            "conversion": {"strategy": "Webhook", "webhook": webhook},
        },
    })
}

fn old_spec() -> Value {
    let routes = json!([{"name": "web", "target": "nginx", "share": 9}]);
    json!({"address": "shop:80", "minutes": 2, "mode": "Tcp", "routes": routes, "paused": false})
}

fn new_spec() -> Value {
    let backends = json!([{"name": "web", "service": "nginx", "weight": 9}]);
    json!({"listen": {"host": "shop", "port": 80}, "seconds": 120, "mode": "Tcp", "backends": backends, "suspended": false})
}

fn with(mut spec: Value, members: &Value) -> Value {
    json_patch::merge(&mut spec, members);
    spec
}

#[tokio::test(flavor = "multi_thread")]
async fn a_field_manager_moves_to_another_version_and_back() {
    let proxies = Proxies::serve(upgraded::GROUP, upgraded::conversions()).await;
    // With a label, the server takes fields out of `metadata` too.
    let labelled = |spec: Value| json!({"metadata": {"labels": {"team": "shop"}}, "spec": spec});
    proxies.try_apply("git", "v1", labelled(with(old_spec(), &json!({"note": "old", "paused": true}))), &[]).unwrap();

    proxies.try_apply("git", "v2", labelled(with(new_spec(), &json!({"suspended": null}))), &[]).unwrap();
    assert_eq!(proxies.get("v1")["spec"], old_spec());
    assert_eq!(proxies.owned("git", "spec"), ["backends", "listen", "mode", "seconds"]);

    proxies.try_apply("git", "v1", labelled(with(old_spec(), &json!({"minutes": 3}))), &[]).unwrap();
    let object = proxies.get("v2");
    assert_eq!(object["spec"], with(new_spec(), &json!({"seconds": 180})));
    assert_eq!(object["metadata"]["labels"], json!({"team": "shop"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn field_managers_at_two_versions_share_structs_and_list_items() {
    let proxies = Proxies::serve(shared::GROUP, shared::conversions()).await;
    proxies.apply("git", "v1", &old_spec());
    let canary = json!({"name": "canary", "service": "next", "weight": 1});
    for _ in 0..2 {
        proxies.apply("rollout", "v2", &json!({"backends": [{"name": "web", "weight": 9}, canary]}));
    }
    let both = json!([old_spec()["routes"][0], {"name": "canary", "target": "next", "share": 1}]);
    assert_eq!(proxies.get("v1")["spec"], with(old_spec(), &json!({"routes": both})));

    // The share stays, as the other manager owns it.
    proxies.apply("git", "v1", &with(old_spec(), &json!({"routes": [{"name": "web", "target": "nginx"}]})));
    assert_eq!(proxies.get("v1")["spec"], with(old_spec(), &json!({"routes": both})));
    proxies.apply("rollout", "v2", &json!({"backends": [{"name": "web", "weight": 5}]}));
    let routes = json!([{"name": "web", "target": "nginx", "share": 5}]);
    assert_eq!(proxies.get("v1")["spec"], with(old_spec(), &json!({"routes": routes})));
    assert_eq!(proxies.owned("rollout", "spec"), ["backends"]);

    // v1 has one field for the host and the port. After this, no manager owns the port.
    let host = json!({"spec": {"listen": {"host": "store"}}});
    assert!(proxies.try_apply("dns", "v2", host.clone(), &[]).unwrap_err().contains(r#"conflict with "git""#));
    for _ in 0..2 {
        proxies.try_apply("dns", "v2", host.clone(), &["--force-conflicts"]).unwrap();
    }
    assert_eq!(proxies.get("v1")["spec"], with(old_spec(), &json!({"address": "store:80", "routes": routes})));
    assert_eq!(proxies.owned("git", "spec"), ["minutes", "mode", "paused", "routes"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_optional_or_defaulted_field_goes_when_its_manager_drops_it() {
    let proxies = Proxies::serve(dropped::GROUP, dropped::conversions()).await;
    let spec = with(new_spec(), &json!({"suspended": null}));
    proxies.apply("git", "v2", &with(spec.clone(), &json!({"comment": "soon", "suspended": true})));
    // Every object that the server sends now has all the required fields.
    proxies.apply("audit", "v1", &json!({"minutes": 2}));

    proxies.apply("git", "v2", &with(spec.clone(), &json!({"suspended": true})));
    assert_eq!(proxies.get("v1")["spec"], with(old_spec(), &json!({"paused": true})));
    proxies.apply("git", "v2", &spec);
    assert_eq!(proxies.get("v1")["spec"], old_spec());
}

#[tokio::test(flavor = "multi_thread")]
async fn field_managers_at_two_versions_share_a_status() {
    let proxies = Proxies::serve(reported::GROUP, reported::conversions()).await;
    let report = |manager: &str, version: &str, status: Value| {
        let flags = ["--subresource=status", "--force-conflicts"];
        proxies.try_apply(manager, version, json!({"status": status}), &flags).unwrap();
    };
    let since = "2026-01-31T23:59:59Z";
    proxies.apply("git", "v1", &old_spec());
    report("operator", "v2", json!({"state": "Starting", "available": 0, "since": since}));
    report("prober", "v1", json!({"ready": 1}));
    report("prober", "v1", json!({"ready": 2}));
    report("operator", "v2", json!({"state": "Running", "since": since}));

    let object = proxies.get("v1");
    assert_eq!(object["status"], json!({"phase": "Running", "ready": 2, "since": since}));
    assert_eq!(object["spec"], old_spec());
    assert_eq!(proxies.owned("operator", "status"), ["since", "state"]);
    assert_eq!(proxies.owned("prober", "status"), ["ready"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_object_is_refused_with_its_cause_and_nothing_is_stored() {
    let proxies = Proxies::serve(malformed::GROUP, malformed::conversions()).await;
    let refusal =
        |change: Value| proxies.try_apply("git", "v2", json!({"spec": with(new_spec(), &change)}), &[]).unwrap_err();
    let check = || {
        for (change, cause) in [
            (json!({"seconds": null}), "at spec: missing field `seconds`"),
            (json!({"backends": [{"name": "web", "weight": 9}]}), "at spec.backends[0]: missing field `service`"),
            (json!({"listen": {"port": 70000}}), "at spec.listen.port: invalid value: integer `70000`"),
            (json!({"mode": "Udp"}), "at spec.mode: unknown variant `Udp`"),
            (json!({"seconds": 61}), "v1 has only whole minutes"),
        ] {
            let error = refusal(change);
            assert!(error.contains(cause), "{error}");
        }
    };
    check();
    proxies.apply("git", "v2", &new_spec());
    proxies.apply("audit", "v1", &json!({"routes": [{"name": "web"}]}));
    check();
    assert_eq!(proxies.get("v1")["spec"], old_spec());
}

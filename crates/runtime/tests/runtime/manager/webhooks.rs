use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::CustomResource;
use kube_lookout::webhook::{Admission, Certificate, Conversions, Operation, Webhooks};
use kube_lookout::{Action, Controller, Manager};
use kube_lookout_testkit::{InstalledWebhooks, WebhookHost, eventually};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::tls::{RootCerts, TlsConfig};

use super::{Replica, answer};
use crate::controller::passes;
use crate::rig::Rig;

struct Served {
    host: WebhookHost,
    address: SocketAddr,
    replica: Replica,
}

impl Served {
    async fn start(rig: &Rig, webhooks: Webhooks) -> Self {
        let host = WebhookHost::new().unwrap();
        let server = webhooks.listen("127.0.0.1:0", host.certificate()).await.unwrap();
        let address = server.address();
        Self {
            host,
            address,
            replica: Replica::start(rig.manager().await, |manager| manager.add_webhooks(server)).await,
        }
    }

    /// For the rig's namespace alone, with `kind` as `Validating` or `Mutating`.
    fn install(&self, rig: &Rig, kind: &str, path: &str, resource: &str) -> InstalledWebhooks {
        let namespace = rig.kubectl.namespace();
        let manifest = format!(
            "apiVersion: admissionregistration.k8s.io/v1
kind: {kind}WebhookConfiguration
metadata: {{name: {namespace}}}
webhooks:
- name: test.example.com
  clientConfig: {{service: {{namespace: operators, name: webhooks, path: {path}}}}}
  namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {namespace}}}}}
  rules: [{{apiGroups: [''], apiVersions: [v1], resources: [{resource}], operations: ['*']}}]
  admissionReviewVersions: [v1]
  sideEffects: None"
        );
        self.host.install(&rig.kubectl, self.address, manifest).unwrap()
    }
}

pub(super) fn post(host: &WebhookHost, address: SocketAddr, path: &str, body: impl ureq::AsSendBody) -> (u16, String) {
    answer(trusting(host.authority()).post(format!("https://{address}{path}")).send(body))
}

fn trusting(authority: &str) -> ureq::Agent {
    let root = ureq::tls::Certificate::from_pem(authority.as_bytes()).unwrap();
    #[allow(deprecated, reason = "kube's TLS is built on ring")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&[root]))
        .unversioned_rustls_crypto_provider(provider);
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).tls_config(tls.build()).build().into()
}

fn refusal(rig: &Rig, line: &str) -> String {
    rig.kubectl.run(line.split(' ')).unwrap_err().to_string()
}

fn refuse_all() -> Webhooks {
    Webhooks::default().validate("/check", async |_: Value, _| Err("not today"))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_validator_sees_each_operation_and_its_reasons_and_warnings_reach_kubectl() {
    async fn check(map: ConfigMap, request: Admission<ConfigMap>) -> anyhow::Result<()> {
        let color = |map: &ConfigMap| map.data.as_ref().and_then(|data| data.get("color").cloned()).unwrap_or_default();
        let (user, namespace) = (request.user().username.as_deref(), request.namespace().is_some());
        request.warn(format!(
            "{:?}\nby {user:?}, namespaced: {namespace}, dry: {}",
            request.operation(),
            request.is_dry_run()
        ));
        match (request.operation(), &*color(&map)) {
            (_, "plaid") => panic!("on purpose"),
            (Operation::Delete, "gold") => anyhow::bail!("gold is for ever"),
            (Operation::Update, new) if request.old_object()?.is_some_and(|old| color(&old) != new) => {
                anyhow::bail!("the color is fixed")
            }
            _ => Ok(()),
        }
    }
    let rig = Rig::new().await;
    let served = Served::start(&rig, Webhooks::default().validate("/colors", check)).await;
    let installed = served.install(&rig, "Validating", "/colors", "configmaps");

    let warned = refusal(&rig, "create configmap a --dry-run=server --warnings-as-errors");
    assert!(warned.contains("Create by Some(\"admin\"), namespaced: true, dry: true"), "{warned}");
    rig.run("create configmap a --from-literal=color=gold");
    rig.run("label configmap a x=y");
    assert!(
        refusal(&rig, r#"patch configmap a -p {"data":{"color":"red"}}"#)
            .contains("denied the request: the color is fixed")
    );
    assert!(refusal(&rig, "delete configmap a").contains("gold is for ever"));
    assert!(refusal(&rig, "create configmap b --from-literal=color=plaid").contains("the webhook panicked"));
    assert_eq!(served.replica.metric(r#"controller_runtime_webhook_requests_total{code="200",webhook="/colors"}"#), 6.);
    drop(installed);
    rig.run("delete configmap a");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mutator_keeps_the_fields_that_its_type_lacks() {
    #[derive(Serialize, Deserialize)]
    struct Pod {
        spec: Spec,
    }
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        containers: Vec<Container>,
        #[serde(default)]
        node_selector: BTreeMap<String, String>,
    }
    #[derive(Serialize, Deserialize)]
    struct Container {
        name: String,
        image: String,
    }
    async fn edit(mut pod: Pod, _: Admission<Pod>) -> Result<Pod, &'static str> {
        let first = &mut pod.spec.containers[0];
        first.image.insert_str(0, "mirror/");
        first.name = first.name.replace("lossy", "renamed");
        pod.spec.containers.insert(0, Container { name: "sidecar".into(), image: "proxy".into() });
        pod.spec.node_selector.insert("example.com/pool".into(), "a".into());
        Ok(pod)
    }
    let rig = Rig::new().await;
    let served = Served::start(&rig, Webhooks::default().mutate("/edit", edit)).await;
    let _installed = served.install(&rig, "Mutating", "/edit", "pods");

    rig.run("run web --image=web --env=A=b --restart=Never");
    let stored = rig.run("get pod web -o jsonpath={.spec.containers[*].image},{.spec.containers[1].env},{.spec.nodeSelector},{.spec.restartPolicy}");
    assert_eq!(stored, r#"proxy mirror/web,[{"name":"A","value":"b"}],{"example.com/pool":"a"},Never"#);
    assert!(refusal(&rig, "run lossy --image=web").contains("edit of spec.containers would lose fields"));
    rig.run("delete pod web");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_does_not_fit_is_refused_without_quoting_a_secret() {
    #[derive(Deserialize)]
    struct Numbers {
        #[serde(rename = "data")]
        _data: BTreeMap<String, u32>,
    }
    let rig = Rig::new().await;
    let served =
        Served::start(&rig, Webhooks::default().validate("/numbers", async |_: Numbers, _| Ok::<_, &str>(()))).await;
    let _installed = served.install(&rig, "Validating", "/numbers", "secrets, configmaps");
    assert!(
        refusal(&rig, "create configmap a --from-literal=pin=one")
            .contains("at data.pin: invalid type: string \"one\"")
    );
    let error = refusal(&rig, "create secret generic a --from-literal=pin=hunter2");
    assert!(error.contains("at data.pin: the details are withheld") && !error.contains("aHVudGVyMg"), "{error}");
}

macro_rules! version {
    ($module:ident, $version:literal, $field:ident) => {
        mod $module {
            use super::*;
            #[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
            #[kube(group = "converted.example", version = $version, kind = "Timer", namespaced, schema = "disabled")]
            pub(super) struct TimerSpec {
                pub(super) $field: u64,
            }
        }
    };
}
version!(v1, "v1", hours);
version!(v2, "v2", minutes);
version!(v3, "v3", seconds);

#[tokio::test(flavor = "multi_thread")]
async fn conversions_chain_and_serve_the_managers_own_first_list() {
    type Converted<T> = Result<T, &'static str>;
    let conversions = Conversions::default()
        .with(async |it: v1::Timer| {
            Converted::Ok(v2::Timer { metadata: it.metadata, spec: v2::TimerSpec { minutes: it.spec.hours * 60 } })
        })
        .with(async |it: v2::Timer| {
            Converted::Ok(v3::Timer { metadata: it.metadata, spec: v3::TimerSpec { seconds: it.spec.minutes * 60 } })
        })
        .with(async |it: v2::Timer| match it.spec.minutes % 60 {
            0 => Ok(v1::Timer { metadata: it.metadata, spec: v1::TimerSpec { hours: it.spec.minutes / 60 } }),
            _ => Err("v1 has only whole hours"),
        });
    let (rig, host, (sender, mut passes)) = (Rig::new().await, WebhookHost::new().unwrap(), passes());
    let server =
        Webhooks::default().convert("/convert", conversions).listen("127.0.0.1:0", host.certificate()).await.unwrap();
    let mut definition: Value = serde_json::from_str(&crate::rig::open_schema::<v1::Timer>()).unwrap();
    let first = definition["spec"]["versions"][0].take();
    let version = |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": first["schema"]});
    definition["spec"]["versions"] = json!(["v1", "v2", "v3"].map(version));
    let webhook =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://webhooks.example/convert"}});
    definition["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    let _installed = host.install(&rig.kubectl, server.address(), definition.to_string()).unwrap();

    let report =
        move |timer: Arc<v3::Timer>, _| std::future::ready(sender.send(timer.spec.seconds).map(|()| Action::done()));
    let _replica = Replica::start(rig.manager().await, |manager: &Manager| {
        manager.add_webhooks(server);
        manager.add(Controller::new("timers", report));
    })
    .await;
    let create = |version: &str, spec: Value| {
        let timer = json!({"apiVersion": format!("converted.example/{version}"), "kind": "Timer", "metadata": {"generateName": "a"}, "spec": spec});
        rig.kubectl.run_with_input(["create", "-f=-"], timer.to_string()).map_err(|error| error.to_string())
    };
    create("v2", json!({"minutes": 120})).unwrap();
    assert_eq!(passes.next().await, 7200);
    assert_eq!(rig.run("get timers.v1.converted.example -o jsonpath={.items[*].spec}"), r#"{"hours":2}"#);
    assert!(create("v2", json!({"minutes": 90})).unwrap_err().contains("v1 has only whole hours"));
    assert!(
        create("v3", json!({"seconds": 1})).unwrap_err().contains("no conversion of Timer from converted.example/v3")
    );
    rig.run("delete crd timers.converted.example");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_certificate_is_served_without_a_restart() {
    let rig = Rig::new().await;
    let mut served = Served::start(&rig, refuse_all()).await;
    let (old, url) = (served.host.authority().to_owned(), format!("https://{}/", served.address));
    let _before = served.install(&rig, "Validating", "/check", "configmaps");
    assert!(refusal(&rig, "create configmap a").contains("not today"));

    served.host.rotate().unwrap();
    eventually((false, true), async || {
        (trusting(&old).get(&url).call().is_ok(), trusting(served.host.authority()).get(&url).call().is_ok())
    })
    .await;
    let _after = served.install(&rig, "Validating", "/check", "configmaps");
    assert!(refusal(&rig, "create configmap a").contains("not today"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_or_oversized_request_gets_its_status() {
    let Served { host, address, replica: _replica } =
        Served::start(&Rig::new().await, refuse_all().body_limit(1000)).await;
    let review = |request: Value| json!({"kind": "AdmissionReview", "request": request}).to_string();
    let malformed = review(json!({"uid": "1", "operation": "EAT"}));
    for (body, code, text) in [
        (" ".repeat(1001), 413, "over the limit of 1000 bytes"),
        ("{".into(), 400, "not JSON"),
        ("[]".into(), 400, "AdmissionReview"),
        (review(json!(7)), 400, "AdmissionReview"),
        (malformed, 200, "the review is malformed: operation"),
    ] {
        let answer = post(&host, address, "/check", body);
        assert!(answer.0 == code && answer.1.contains(text), "{answer:?}");
    }
    let of_unknown_length = ureq::SendBody::from_owned_reader(std::io::Cursor::new([b' '; 1001]));
    assert_eq!([post(&host, address, "/check", of_unknown_length).0, post(&host, address, "/other", "").0], [413, 404]);
}

#[tokio::test]
async fn what_cannot_be_served_is_refused_with_its_cause_and_no_key() {
    let [host, other] = [(); 2].map(|()| WebhookHost::new().unwrap());
    let [chain, key, other_key] =
        [(&host, "tls.crt"), (&host, "tls.key"), (&other, "tls.key")].map(|(it, name)| it.directory().join(name));
    let (pem, broken) = (std::fs::read_to_string(&key).unwrap(), other.directory().join("broken"));
    std::fs::write(&broken, pem.replace('\n', " ")).unwrap();
    let again = |path| refuse_all().validate(path, async |_: Value, _| Err("no"));
    for (webhooks, certificate, cause) in [
        (again("/check"), host.certificate(), "two webhooks have the path \"/check\""),
        (again("{path}"), host.certificate(), "cannot be the path"),
        (refuse_all(), Certificate::in_directory("missing"), "missing/tls.crt: No such file"),
        (refuse_all(), Certificate::from_files(&key, &chain), "no certificate"),
        (refuse_all(), Certificate::from_files(&chain, &broken), "no unencrypted private key"),
        (refuse_all(), Certificate::from_files(&chain, other_key), "is not the key of"),
    ] {
        let error = kube_lookout::report(&webhooks.listen("127.0.0.1:0", certificate).await.err().unwrap());
        assert!(error.contains(cause) && !error.contains(pem.lines().nth(1).unwrap()), "{error}");
    }
}

//! Partial objects of shapes that a test with a real server cannot make it send on cue.

use std::collections::BTreeMap;

use kube::CustomResource;
use serde::Deserialize;

use super::*;

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(group = "a.example", version = "v1", kind = "Backup", root = "V1", schema = "disabled")]
struct OldSpec {
    /// Such as `0 3 * * *`.
    schedule: String,
    protocol: String,
    unencrypted: bool,
    key: Option<String>,
    copies: Option<u8>,
    volumes: Vec<String>,
    tags: BTreeMap<String, String>,
    store: Store,
    extra: Option<Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Store {
    Bucket { region: String, name: String },
    Path(String),
}

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(group = "a.example", version = "v2", kind = "Backup", root = "V2", schema = "disabled")]
struct NewSpec {
    #[serde(flatten)]
    fields: Value,
}

async fn upgrade(old: V1) -> anyhow::Result<V2> {
    let OldSpec { schedule, protocol, unencrypted, key, copies, volumes, tags, store, extra } = old.spec;
    let [minute, hour, day, _, _] = schedule.split(' ').collect::<Vec<&str>>()[..] else {
        anyhow::bail!("a schedule has five parts")
    };
    anyhow::ensure!(protocol == "ssh", "only ssh is known");
    let location = match store {
        Store::Bucket { region, name } => format!("{region}/{name}"),
        Store::Path(path) => path,
    };
    let fields = json!({
        "at": {"minute": minute, "hour": hour, "day": day},
        "protocol": protocol.to_uppercase(),
        "encryption": (!unencrypted).then(|| json!({"key": key})),
        "copies": copies.unwrap_or(3),
        "sources": Vec::from_iter(volumes.iter().map(|name| json!({"kind": "Volume", "name": name}))),
        "tags": tags,
        "location": location,
        "extra": extra,
    });
    Ok(V2 { metadata: old.metadata, spec: NewSpec { fields } })
}

fn whole() -> Value {
    let store = json!({"path": "/backups"});
    json!({"schedule": "0 3 * * *", "protocol": "ssh", "unencrypted": true, "volumes": ["x"], "tags": {}, "store": store})
}

/// The converted spec, or the message of the refusal.
async fn convert(conversions: &Arc<Conversions>, metadata: Value, spec: Value) -> Result<Value, String> {
    let object = json!({"apiVersion": "a.example/v1", "kind": "Backup", "metadata": metadata, "spec": spec});
    let response = conversions.clone().answer(json!({"desiredAPIVersion": "a.example/v2", "objects": [object]})).await;
    match response["result"]["message"].as_str() {
        Some(message) => Err(message.into()),
        None => Ok(response["convertedObjects"][0]["spec"].clone()),
    }
}

fn live() -> Value {
    json!({"name": "a", "uid": "1", "resourceVersion": "1"})
}

#[tokio::test]
async fn the_result_has_only_the_fields_that_come_from_those_sent() {
    let conversions = Arc::new(Conversions::default().with(upgrade));
    convert(&conversions, live(), whole()).await.unwrap();
    for (sent, expected) in [
        (Value::Null, Value::Null),
        (json!({}), json!({})),
        (json!({"copies": 3}), json!({"copies": 3})),
        (json!({"protocol": "ssh"}), json!({"protocol": "SSH"})),
        (json!({"schedule": "5 * * * *"}), json!({"at": {"minute": "5", "hour": "*", "day": "*"}})),
        (json!({"key": "secret-name"}), json!({"encryption": {"key": "secret-name"}})),
        (json!({"volumes": ["data"], "tags": null}), json!({"sources": [{"kind": "Volume", "name": "data"}]})),
        (json!({"volumes": [], "tags": {"a/b": "c"}}), json!({"sources": [], "tags": {"a/b": "c"}})),
        (json!({"store": {"bucket": {"region": "eu"}}}), json!({"location": null})),
        (json!({"extra": {"nothing": null}}), json!({"extra": {"nothing": null}})),
    ] {
        assert_eq!(convert(&conversions, live(), sent.clone()).await, Ok(expected), "{sent}");
    }
}

#[tokio::test]
async fn a_whole_object_keeps_the_defaults_that_the_function_gives() {
    let conversions = Arc::new(Conversions::default().with(upgrade));
    let applier =
        json!({"operation": "Apply", "apiVersion": "a.example/v1", "fieldsV1": {"f:spec": {"f:protocol": {}}}});
    let created = json!({"generateName": "a", "managedFields": [{"operation": "Update"}]});
    let mut applied = live();
    applied["managedFields"] = json!([applier]);
    for metadata in [live(), applied, json!({"name": "a", "uid": "1"}), created] {
        assert_eq!(convert(&conversions, metadata, whole()).await.unwrap()["copies"], 3);
    }
}

#[tokio::test]
async fn what_cannot_be_converted_is_refused_with_its_cause() {
    let conversions = Arc::new(Conversions::default().with(upgrade));
    for (metadata, spec, cause) in [
        (json!({"name": "a", "uid": "1"}), json!({"copies": 1}), "at spec: missing field `schedule`"),
        (live(), json!({"copies": "many"}), "at spec.copies: invalid type: string"),
        (live(), json!({"schedule": null}), "at spec.schedule: invalid type: null"),
        (live(), json!({"store": {"bucket": {}}, "volumes": [7]}), "at spec.volumes[0]: invalid type: integer"),
        (json!(7), json!({}), "at metadata: invalid type"),
        (live(), json!({}), "spec.volumes, and the conversion refused every placeholder: a schedule has five parts"),
    ] {
        let error = convert(&conversions, metadata, spec).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_field_that_the_type_lacks_is_logged_once() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let _guard =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish());
    let conversions = Arc::new(Conversions::default().with(upgrade));
    let mut spec = whole();
    spec["retention"] = json!("7d");
    for _ in 0..2 {
        futures::FutureExt::now_or_never(convert(&conversions, json!({"uid": "1"}), spec.clone())).unwrap().unwrap();
    }
    let logged = std::fs::read_to_string(log.path()).unwrap();
    assert_eq!(logged.lines().count(), 1, "{logged}");
    assert!(logged.contains("from a.example/v1 to a.example/v2 loses spec.retention"), "{logged}");
}

#[tokio::test]
async fn a_type_that_holds_a_pod_template_keeps_just_the_fields_sent() {
    #[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
    #[kube(group = "a.example", version = "v1", kind = "Backup", root = "Runner", schema = "disabled")]
    struct RunnerSpec {
        retries: u8,
        pod: k8s_openapi::api::core::v1::PodSpec,
    }
    let rename = async |old: Runner| {
        let fields = json!({"attempts": old.spec.retries.saturating_add(1), "template": old.spec.pod});
        anyhow::Ok(V2 { metadata: old.metadata, spec: NewSpec { fields } })
    };
    let conversions = Arc::new(Conversions::default().with(rename));
    let variables: Vec<Value> = (0..50).map(|number| json!({"name": format!("V{number}")})).collect();
    let pod = json!({"containers": [{"name": "a", "env": variables, "ports": [{"name": "web"}]}, {"name": "b"}]});
    assert_eq!(convert(&conversions, live(), json!({"pod": pod})).await, Ok(json!({"template": pod})));
}

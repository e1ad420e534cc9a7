use kube_lookout_wire::{Kind, ManagedFields, RawObject, Transform};
use serde_json::{Value, json};

use crate::build::{self, nested, protobuf, text};

fn edited(transform: &Transform, kind: &Kind, object: RawObject) -> Value {
    transform.check(kind).unwrap();
    kind.decode(transform.apply(kind, object, &mut Default::default()).unwrap(), ManagedFields::Keep).unwrap()
}

#[test]
fn both_encodings_lose_the_same_fields() {
    let entry = |number, key, value: &str| nested(number, &[text(1, key), text(2, value)]);
    let managed = nested(17, &[text(1, "kubectl"), nested(7, &[text(1, r#"{"f:data":{},"f:type":{}}"#)])]);
    let metadata = [text(1, "login"), entry(12, "a.b/c", "1"), entry(12, "d", &"long".repeat(50)), managed];
    let secret =
        [nested(1, &metadata), entry(2, "password", "secret"), entry(2, "user", "me"), text(3, "Opaque")].concat();
    let kind = Kind::new("v1", "Secret");
    let as_json = serde_json::to_string_pretty(&edited(&Transform::default(), &kind, protobuf(&secret))).unwrap();

    let transform = Transform::default().blanking("data").unwrap();
    let dropped = [r"metadata.annotations.a\.b/c", "metadata.managedFields.fieldsV1.f:data", "type"];
    let transform = dropped.into_iter().try_fold(transform, Transform::dropping).unwrap();
    let managed = json!([{"manager": "kubectl", "fieldsV1": {"f:type": {}}}]);
    let metadata = json!({"name": "login", "annotations": {"d": "long".repeat(50)}, "managedFields": managed});
    let expected =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"password": "", "user": ""}});
    assert_eq!(edited(&transform, &kind, protobuf(&secret)), expected);
    assert_eq!(edited(&transform, &kind, build::json(&as_json)), expected);
}

#[test]
fn a_path_passes_through_lists_and_flattened_messages() {
    let volume = |name| nested(1, &[text(1, name), nested(2, &[nested(1, &[text(1, "/etc")])])]);
    let pod = nested(2, &[volume("a"), volume("b")]);
    let transform = Transform::default().dropping("spec.volumes.hostPath.path").unwrap();
    let volumes = json!([{"name": "a", "hostPath": {}}, {"name": "b", "hostPath": {}}]);
    assert_eq!(edited(&transform, &Kind::new("v1", "Pod"), protobuf(&pod))["spec"]["volumes"], volumes);
}

#[test]
fn no_depth_of_a_custom_resource_keeps_its_text_or_fails_the_transform() {
    let widget = format!(r#"{{"spec":{{"size":1,"deep":{}"secret"{}}}}}"#, "[".repeat(10_000), "]".repeat(10_000));
    let (transform, mut scratch) = (Transform::default().blanking("spec").unwrap(), Default::default());
    let edited = transform.apply(&Kind::new("example/v1", "Widget"), build::json(&widget), &mut scratch).unwrap();
    let edited = str::from_utf8(edited.bytes).unwrap();
    assert!(edited.contains(r#""size":1"#) && !edited.contains("secret"), "{edited}");
}

#[test]
fn a_path_that_would_miss_or_harm_is_refused() {
    let (pod, widget) = (Kind::new("v1", "Pod"), Kind::new("example/v1", "Widget"));
    for (kind, path, problem) in [
        (&pod, "", "is empty"),
        (&pod, "spec..nodeName", "is empty"),
        (&pod, "spec.containers[0].name", "without brackets"),
        (&pod, "metadata", "needs metadata.name"),
        (&pod, "*.uid", "needs apiVersion"),
        (&pod, "spec.container", "PodSpec has no field \"container\""),
        (&pod, "spec.*", "not a map"),
        (&pod, "spec.priority", "not text"),
        (&pod, "spec.nodeName.first", "cannot go on"),
        (&widget, "metadata.annotations.example.com/note", r"written \."),
    ] {
        let error = Transform::default().blanking(path).and_then(|transform| transform.check(kind)).unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
}

use k8s_openapi::api::core::v1::Pod;
use kube_lookout_wire::{Error, Kind, MAX_DEPTH, ManagedFields, RawObject};
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::build::{self, envelope, int, nested, protobuf, text};

fn pod_kind() -> Kind {
    Kind::new("v1", "Pod")
}

fn as_json(kind: &Kind, fields: &[Vec<u8>]) -> Result<Value, Error> {
    kind.decode(protobuf(&fields.concat()), ManagedFields::Keep)
}

fn pod() -> Vec<u8> {
    let owner = nested(13, &[text(1, "ReplicaSet"), text(3, "web"), text(4, "u0"), text(5, "apps/v1"), int(6, 1)]);
    let metadata = [
        text(1, "web-1"),
        text(2, "web-"),
        text(3, "shop"),
        text(5, "u1"),
        text(6, "42"),
        int(7, 3),
        nested(9, &[int(1, 1_700_000_000)]),
        nested(11, &[text(1, "app"), text(2, "web")]),
        owner,
        nested(17, &[text(1, "kubelet"), nested(7, &[text(1, r#"{"f:status":{}}"#)])]),
    ];
    let spec = [nested(2, &[text(1, "main")]), text(3, "Never"), text(10, "node-1")];
    [nested(1, &metadata), nested(2, &spec)].concat()
}

const POD_JSON: &str = r#"{"metadata":{"name":"web-1","generateName":"web-","namespace":"shop","uid":"u1",
    "resourceVersion":"42","generation":3,"deletionTimestamp":"2023-11-14T22:13:20Z","labels":{"app":"w\u0065b"},
    "ownerReferences":[{"kind":"ReplicaSet","name":"web","uid":"u0","apiVersion":"apps/v1","controller":true}],
    "managedFields":[{"manager":"kubelet","fieldsV1":{"f:status":{}}}]},
    "spec":{"containers":[{"name":"main"}],"restartPolicy":"Never","nodeName":"node-1"}}"#;

fn in_both_encodings(check: impl Fn(RawObject)) {
    check(protobuf(&pod()));
    check(build::json(POD_JSON));
}

#[test]
fn the_scan_finds_the_header() {
    in_both_encodings(|pod| {
        let found = pod_kind().scan(pod).unwrap();
        let texts = [&*found.name, &*found.generate_name, &*found.namespace, &*found.uid, &*found.resource_version];
        assert_eq!(texts, ["web-1", "web-", "shop", "u1", "42"]);
        assert_eq!((found.generation, found.deleting), (3, true));
        assert_eq!(found.labels.iter().map(|(key, value)| (&**key, &**value)).collect::<Vec<_>>(), [("app", "web")]);
        let [owner] = &found.owners[..] else { panic!("{found:?}") };
        assert_eq!((&*owner.uid, owner.controller, owner.block_owner_deletion), ("u0", true, false));
    });
}

#[test]
fn managed_fields_are_decoded_only_on_request() {
    let mut expected: Value = serde_json::from_str(POD_JSON).unwrap();
    expected["apiVersion"] = "v1".into();
    expected["kind"] = "Pod".into();
    in_both_encodings(|pod| {
        assert_eq!(pod_kind().decode::<Value>(pod, ManagedFields::Keep).unwrap(), expected);
        let mut typed: Pod = pod_kind().decode(pod, ManagedFields::Keep).unwrap();
        assert_eq!(typed.metadata.managed_fields.take().unwrap().len(), 1);
        assert_eq!(pod_kind().decode::<Pod>(pod, ManagedFields::Skip).unwrap(), typed);
    });
}

#[test]
fn views_can_borrow_and_use_enums_and_newtypes() {
    #[derive(Deserialize)]
    struct View<'a> {
        #[serde(borrow)]
        spec: Spec<'a>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec<'a> {
        node_name: &'a str,
        restart_policy: Option<Wrapped>,
    }
    #[derive(Deserialize, Debug, PartialEq)]
    struct Wrapped(Restart);
    #[derive(Deserialize, Debug, PartialEq)]
    enum Restart {
        Always,
        Never,
    }
    in_both_encodings(|pod| {
        let View { spec } = pod_kind().decode(pod, ManagedFields::Skip).unwrap();
        assert_eq!((spec.node_name, spec.restart_policy), ("node-1", Some(Wrapped(Restart::Never))));
    });
}

#[test]
fn a_value_that_does_not_fit_is_named_by_its_path() {
    type Numbers = std::collections::BTreeMap<String, i32>;
    #[derive(Deserialize, Debug)]
    #[expect(dead_code)]
    struct View {
        spec: std::collections::BTreeMap<String, Vec<Numbers>>,
    }
    let error = pod_kind().decode::<View>(protobuf(&pod()), ManagedFields::Skip).unwrap_err();
    assert_eq!(error.to_string(), r#"spec.containers.0.name: invalid type: string "main", expected i32"#);
}

#[test]
fn zero_values_appear_exactly_where_go_writes_them() {
    let unset_time = nested(8, &[]);
    let empty_dir = nested(1, &[text(1, "scratch"), nested(2, &[nested(2, &[text(1, "")])])]);
    let spec = [empty_dir, text(3, ""), int(4, 0), int(11, 0), nested(14, &[]), int(25, -1)];
    let pod = as_json(&pod_kind(), &[nested(1, &[text(1, ""), int(7, 0), unset_time]), nested(2, &spec)]).unwrap();
    assert_eq!(pod["metadata"], json!({}));
    let volumes = json!([{"name": "scratch", "emptyDir": {}}]);
    assert_eq!(
        pod["spec"],
        json!({"volumes": volumes, "terminationGracePeriodSeconds": 0, "securityContext": {}, "priority": -1})
    );
}

#[test]
fn times_cover_every_year_that_the_server_accepts() {
    let created = |seconds| {
        as_json(&pod_kind(), &[nested(1, &[nested(8, &[int(1, seconds), int(2, 5)])])])
            .map(|pod| pod["metadata"]["creationTimestamp"].clone())
    };
    assert_eq!(created(0).unwrap(), "1970-01-01T00:00:00Z");
    assert_eq!(created(-62_135_596_799).unwrap(), "0001-01-01T00:00:01Z");
    assert_eq!(created(253_402_300_799).unwrap(), "9999-12-31T23:59:59Z");
    assert!(created(i64::MAX).unwrap_err().to_string().contains("out of range"));
}

#[test]
fn invalid_utf8_is_replaced_as_in_go() {
    let pod = as_json(&pod_kind(), &[nested(3, &[text(3, b"a\xe2\x82b")])]).unwrap();
    assert_eq!(pod["status"]["message"], "a\u{fffd}\u{fffd}b");
}

#[test]
fn an_unknown_field_at_any_depth_asks_for_json() {
    let pod = [nested(1, &[text(1, "web")]), nested(2, &[nested(2, &[text(1, "main"), text(999, "new")])])];
    for error in [pod_kind().scan(protobuf(&pod.concat())).unwrap_err(), as_json(&pod_kind(), &pod).unwrap_err()] {
        assert!(error.needs_json() && error.to_string().contains("Container has a field (number 999)"), "{error}");
    }
    assert!(Kind::new("example.com/v1", "Widget").scan(protobuf(&pod[0])).unwrap_err().needs_json());
}

#[test]
fn a_list_in_two_runs_is_refused_rather_than_halved() {
    let container = nested(2, &[text(1, "main")]);
    let pod = [nested(1, &[]), nested(2, &[container.clone(), text(3, "Never"), container])];
    assert!(as_json(&pod_kind(), &pod).unwrap_err().to_string().contains("out of order"));
    assert!(pod_kind().scan(protobuf(&pod.concat())).unwrap_err().to_string().contains("out of order"));
}

#[test]
fn nesting_past_the_limit_is_refused() {
    let schema = (0..4 * MAX_DEPTH).fold(Vec::new(), |inner, _| text(28, inner));
    let definition = [nested(1, &[]), nested(2, &[nested(7, &[nested(4, &[text(1, schema)])])])];
    let kind = Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    for error in [kind.scan(protobuf(&definition.concat())).unwrap_err(), as_json(&kind, &definition).unwrap_err()] {
        assert_eq!(error.to_string(), "messages are nested deeper than the limit of 128");
    }
}

#[test]
fn a_document_cut_anywhere_within_its_object_is_called_truncated() {
    let document = envelope("Pod", &pod());
    assert_eq!(RawObject::from_envelope(&document).unwrap().1.bytes, pod());
    for length in 0..document.len() - 4 {
        assert!(RawObject::from_envelope(&document[..length]).unwrap_err().is_truncated(), "at {length}");
    }
}

proptest! {
    #[test]
    fn damaged_protobuf_never_panics_and_the_scan_agrees_with_decoding(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut bytes = pod();
        for (position, byte) in damage {
            *position.get_mut(&mut bytes) = byte;
        }
        let decoded = pod_kind().decode::<Value>(protobuf(&bytes), ManagedFields::Keep);
        if let (Ok(metadata), Ok(decoded)) = (pod_kind().scan(protobuf(&bytes)), decoded) {
            prop_assert_eq!(&*metadata.name, decoded["metadata"]["name"].as_str().unwrap_or(""));
        }
    }
}

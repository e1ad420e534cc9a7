//! Replays requests whose answers were recorded from a real kube-apiserver by `tools/typegen/record-answers`.

use serde_json::{Value, json};

use super::*;

/// The defaults that the real server gives to the built-in objects in these requests. They are not this module's job.
const BUILT_IN_DEFAULTS: [&str; 9] = [
    "dnsPolicy",
    "imagePullPolicy",
    "protocol",
    "restartPolicy",
    "schedulerName",
    "securityContext",
    "terminationGracePeriodSeconds",
    "terminationMessagePath",
    "terminationMessagePolicy",
];

#[test]
fn every_answer_is_the_real_servers() {
    let mut replay = Replay { schemas: Vec::new(), live: None };
    let mut differences = Vec::new();
    for (line, number) in include_str!("answers.jsonl").lines().zip(1..) {
        let step: Value = serde_json::from_str(line).unwrap();
        let real = without_defaults(step["answer"].clone());
        let ours = without_defaults(replay.answer(&step));
        if ours != real {
            differences.push(format!("line {number}:\n  ours {ours}\n  real {real}"));
        }
        if step["answer"]["metadata"].is_object() {
            replay.live = Some(step["answer"].clone());
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// The least of a server that it takes to answer a step, starting from the real server's last object.
struct Replay {
    schemas: Vec<(Value, Schema)>,
    live: Option<Value>,
}

impl Replay {
    fn answer(&mut self, step: &Value) -> Value {
        let body = &step["body"];
        if step["do"] == "define" {
            return match Schema::of_crd(body) {
                Ok(schema) => {
                    self.schemas.push((step["kind"].clone(), schema));
                    json!("accepted")
                }
                Err(errors) => invalid(&errors),
            };
        }
        self.live.take_if(|live| live["metadata"]["name"] != step["name"]);
        self.write(step).unwrap_or_else(|refusal| refusal)
    }

    fn write(&self, step: &Value) -> Result<Value, Value> {
        let text = |name: &str| step[name].as_str().unwrap_or_default();
        let custom = self.schemas.iter().rfind(|(kind, _)| *kind == step["kind"]).map(|(_, schema)| schema.clone());
        let schema = custom.or_else(|| Schema::built_in(text("apiVersion"), text("kind"))).unwrap();
        let writer = Writer {
            manager: text("manager"),
            api_version: text("apiVersion"),
            subresource: "",
            time: text("time").parse().unwrap_or_default(),
            reset_fields: &[],
        };
        let live = self.live.as_ref();
        let mut body = json!({"apiVersion": step["apiVersion"], "kind": step["kind"]});
        body.as_object_mut().unwrap().extend(step["body"].as_object().unwrap().clone());
        body["metadata"]["name"] = step["name"].clone();

        let mut object = match text("do") {
            "apply" | "force" => schema.apply(live, &body, step["do"] == "force", &writer).map_err(refusal)?,
            "patch" => {
                let mut object = live.unwrap().clone();
                schema.strategic_merge(&mut object, &body).map_err(|_| json!("refused"))?;
                object
            }
            _ => body,
        };
        let is_apply = matches!(text("do"), "apply" | "force");
        let decode = if is_apply { Schema::decode_applied } else { Schema::decode };
        let unknown = decode(&schema, &mut object).map_err(|_| json!("refused"))?;
        if step["strict"] == true && !unknown.is_empty() {
            return Err(json!({"unknown": unknown}));
        }
        schema.apply_defaults(&mut object);
        if !is_apply {
            if schema.custom.is_none() {
                copy_defaults(&step["answer"], &mut object);
            }
            schema.track_update(live, &mut object, &writer);
        }
        match &schema.validate(&object, live)[..] {
            [] => Ok(live.filter(|live| same_but_for_managed_fields_times(live, &object)).cloned().unwrap_or(object)),
            errors => Err(invalid(errors)),
        }
    }
}

fn causes(errors: &[FieldError]) -> Vec<String> {
    let mut causes: Vec<_> = errors.iter().map(|it| format!("{} {}: {}", it.reason, it.field, it.message)).collect();
    causes.sort();
    causes.dedup();
    causes
}

fn invalid(errors: &[FieldError]) -> Value {
    json!({"causes": causes(errors)})
}

fn refusal(error: ApplyError) -> Value {
    match error {
        ApplyError::Invalid(_) => json!("refused"),
        ApplyError::Conflicts { message, causes: errors } => json!({"conflict": message, "causes": causes(&errors)}),
    }
}

fn without_defaults(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|name, _| !BUILT_IN_DEFAULTS.contains(&&**name));
            fields.values_mut().for_each(|value| *value = without_defaults(value.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|value| *value = without_defaults(value.take())),
        _ => {}
    }
    value
}

/// An update owns the defaults that it is given, so they must be there before it is tracked.
fn copy_defaults(real: &Value, ours: &mut Value) {
    match (real, ours) {
        (Value::Object(real), Value::Object(ours)) => {
            for (name, value) in real {
                match ours.get_mut(name) {
                    Some(ours) => copy_defaults(value, ours),
                    None if BUILT_IN_DEFAULTS.contains(&&**name) => _ = ours.insert(name.clone(), value.clone()),
                    None => {}
                }
            }
        }
        (Value::Array(real), Value::Array(ours)) => real.iter().zip(ours).for_each(|(a, b)| copy_defaults(a, b)),
        _ => {}
    }
}

#[test]
fn what_cannot_be_enforced_is_named() {
    let fields = json!({
        "book": {"type": "string", "format": "isbn"},
        "name": {"type": "string", "pattern": "(?=a)"},
        "size": {"type": "integer", "x-kubernetes-validations": [{"rule": "self > 0"}]},
        "when": {"type": "string", "format": "date-time", "pattern": "^2"},
    });
    let schema = Schema::of_crd(&json!({"type": "object", "properties": fields})).unwrap();
    let expected = ["properties[book].format", "properties[name].pattern", "properties[size].x-kubernetes-validations"];
    assert_eq!(schema.unmodelled(), expected);
}

fn writer<'a>(manager: &'a str, api_version: &'a str, subresource: &'a str) -> Writer<'a> {
    let reset_fields: &[&[&str]] = if subresource == "status" { &[&["spec"]] } else { &[&["status"]] };
    Writer { manager, api_version, subresource, time: jiff::Timestamp::UNIX_EPOCH, reset_fields }
}

/// Each entry's manager, subresource and fields.
fn owners(object: &Value) -> Value {
    let entries = object["metadata"]["managedFields"].as_array().unwrap().iter();
    entries.map(|entry| json!([entry["manager"], entry["subresource"], entry["fieldsV1"]])).collect()
}

#[test]
fn an_endpoint_neither_owns_nor_conflicts_on_the_fields_that_it_resets() {
    let schema = Schema::schemaless();
    let config = |value| json!({"apiVersion": "a/v1", "metadata": {"name": "a"}, "spec": value, "status": value});
    let created = schema.apply(None, &config(1), false, &writer("user", "a/v1", "")).unwrap();
    let reported = schema.apply(Some(&created), &config(2), false, &writer("operator", "a/v1", "status")).unwrap();
    assert_eq!(owners(&reported), json!([["operator", "status", {"f:status": {}}], ["user", null, {"f:spec": {}}]]));
}

#[test]
fn a_forced_apply_to_the_scale_takes_the_replicas_from_the_parents_applier() {
    let path = ["spec", "replicas"];
    let config = json!({"apiVersion": "apps/v1", "metadata": {"name": "a"}, "spec": {"replicas": 1, "paused": true}});
    let schema = Schema::built_in("apps/v1", "Deployment").unwrap();
    let mut parent = schema.apply(None, &config, false, &writer("user", "apps/v1", "")).unwrap();

    let scale_of =
        |count| json!({"apiVersion": "autoscaling/v1", "metadata": {"name": "a"}, "spec": {"replicas": count}});
    let mut scale = scale_of(1);
    copy_owners_to_scale(&parent, &path, &mut scale);
    let schema = Schema::built_in("autoscaling/v1", "Scale").unwrap();
    let apply = |force| schema.apply(Some(&scale), &scale_of(2), force, &writer("scaler", "autoscaling/v1", "scale"));
    let conflict = refusal(apply(false).unwrap_err());
    assert_eq!(conflict["conflict"], r#"Apply failed with 1 conflict: conflict with "user": .spec.replicas"#);

    copy_owners_from_scale(&apply(true).unwrap(), &path, &mut parent);
    let replicas = json!(["scaler", "scale", {"f:spec": {"f:replicas": {}}}]);
    assert_eq!(owners(&parent), json!([replicas, ["user", null, {"f:spec": {"f:paused": {}}}]]));
}

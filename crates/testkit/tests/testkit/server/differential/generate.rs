//! Makes a sequence of requests from a seed.

use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Value, json};

use super::play::{Body, Request, Sequence};
use crate::server::{APPLY, JSON, MERGE, items, text, yaml};

const LENGTH: usize = 14;

static MATERIAL: LazyLock<Value> = LazyLock::new(|| yaml(include_str!("kinds.yaml")));

/// A JSON pointer and the value for it.
type Field = (&'static str, &'static Value);

struct Generator {
    random: Rng,
    kind: &'static Value,
    /// The namespace, and the value of the label `sequence`.
    scope: String,
    /// What this sequence's writes mostly agree on, so that many get past immutable fields.
    usual: Vec<Field>,
    version: &'static str,
    name: String,
}

pub(super) fn sequence(seed: u64, scope: &str) -> Sequence {
    let kinds = items(&MATERIAL["kinds"]);
    let kind = &kinds[seed as usize % kinds.len()];
    let version = text(&kind["versions"][0]);
    let random = Rng::with_seed(seed);
    let mut generator =
        Generator { random, kind, scope: scope.into(), usual: Vec::new(), version, name: String::new() };
    generator.name = format!("{scope}-last");
    let mut last = generator.whole(&[]);
    last["metadata"]["labels"]["tier"] = "a".into();
    let collection = generator.collection();
    generator.usual = generator.fields(0..=3);
    let requests = (0..LENGTH).map(|step| generator.request(step)).collect();
    let watches = vec![generator.with_label(""), generator.selector()];
    Sequence { scope: scope.into(), collection, watches, requests, last }
}

impl Generator {
    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> T {
        self.random.choice(choices).unwrap()
    }

    fn field_of(&mut self, table: &'static Value) -> Option<Field> {
        let (pointer, choices) = self.pick(table.as_object()?);
        Some((pointer, self.pick(items(choices))))
    }

    fn fields(&mut self, count: std::ops::RangeInclusive<usize>) -> Vec<Field> {
        let count = self.random.usize(count);
        let field = |_| {
            let source = if self.chance(35) { &MATERIAL["metadata"] } else { self.kind };
            let table = match self.random.u8(..100) {
                0..6 => "mistakes",
                6..10 => "status",
                _ => "fields",
            };
            self.field_of(&source[table])
        };
        (0..count).filter_map(field).collect()
    }

    fn is_cluster_scoped(&self) -> bool {
        self.kind["cluster"] == true
    }

    fn collection(&self) -> String {
        let root = if self.version == "v1" { "api" } else { "apis" };
        let namespace = if self.is_cluster_scoped() { String::new() } else { format!("/namespaces/{}", self.scope) };
        format!("/{root}/{}{namespace}/{}", self.version, text(&self.kind["plural"]))
    }

    /// Sequences share the real server, so one of a cluster-scoped kind always selects its own label.
    fn with_label(&self, requirement: &str) -> String {
        let own = self.is_cluster_scoped().then(|| format!("sequence%3D{}", self.scope));
        let requirements = own.as_deref().into_iter().chain([requirement]).filter(|it| !it.is_empty());
        format!("labelSelector={}", requirements.collect::<Vec<_>>().join(","))
    }

    /// One that matches the last object of the sequence.
    fn selector(&mut self) -> String {
        let requirement = self.pick(["tier%3Da", "tier", "tier+notin+(b)", "!team"]);
        self.with_label(requirement)
    }

    fn selected_collection(&mut self) -> String {
        let labels = if self.chance(40) { self.selector() } else { self.with_label("") };
        let fields = match self.random.choice(items(&self.kind["selectors"])) {
            _ if self.chance(60) => String::new(),
            Some(selector) => text(selector).into(),
            None => format!("metadata.name!={}", self.name),
        };
        format!("{}?{labels}&fieldSelector={}", self.collection(), fields.replace('=', "%3D"))
    }

    fn identity(&self) -> Value {
        json!({"apiVersion": self.version, "kind": self.kind["base"]["kind"], "metadata": {"name": self.name}})
    }

    fn whole(&self, fields: &[Field]) -> Value {
        let mut object = self.kind["base"].clone();
        json_patch::merge(&mut object, &self.identity());
        object["metadata"]["labels"]["sequence"] = self.scope.as_str().into();
        self.usual.iter().chain(fields).for_each(|(pointer, value)| set(&mut object, pointer, (*value).clone()));
        object
    }

    /// Only these fields. For one that is inside a list, it has the whole list.
    fn fragment(&self, fields: &[Field]) -> Value {
        let whole = self.whole(fields);
        let mut fragment = json!({});
        for (pointer, _) in fields {
            let pointer = pointer.split("/0/").next().unwrap();
            set(&mut fragment, pointer, whole.pointer(pointer).cloned().unwrap_or_default());
        }
        fragment
    }

    fn precondition(&mut self) -> Value {
        match self.random.u8(..100) {
            0..6 => json!({"uid": "<uid>"}),
            6..9 => json!({"uid": "another"}),
            9..15 => json!({"resourceVersion": "<resourceVersion>"}),
            15..19 => json!({"resourceVersion": "<first resourceVersion>"}),
            _ => json!({}),
        }
    }

    fn with_precondition(&mut self, mut object: Value) -> Value {
        for (key, value) in self.precondition().as_object().unwrap() {
            object["metadata"][key] = value.clone();
        }
        object
    }

    fn write_query(&mut self, is_apply: bool) -> String {
        let mut query = Vec::new();
        if is_apply || self.chance(80) {
            query.push(self.pick([
                "fieldManager=first",
                "fieldManager=first",
                "fieldManager=second",
                "fieldManager=third",
            ]));
        }
        query.extend((is_apply && self.chance(40)).then_some("force=true"));
        query.extend(self.chance(6).then_some("dryRun=All"));
        query.extend(self.chance(15).then(|| self.pick(["fieldValidation=Strict", "fieldValidation=Ignore"])));
        query.join("&")
    }

    fn request(&mut self, step: usize) -> Request {
        self.version = text(self.pick(items(&self.kind["versions"])));
        let letter = if step == 0 || self.chance(88) { "a" } else { "b" };
        self.name = format!("{}-{letter}", self.scope);
        let is_pod = self.kind["plural"] == "pods";
        let is_namespace = self.kind["plural"] == "namespaces";
        let fields = self.fields(if step == 0 { 0..=1 } else { 1..=2 });
        let object = format!("{}/{}", self.collection(), self.name);
        let request = match self.random.u8(..100) {
            choice if step == 0 && choice < 50 => self.create(step, &fields),
            _ if step == 0 => self.write("PATCH", &object, APPLY, Body::Literal(self.whole(&fields))),
            0..7 => self.create(step, &fields),
            7..10 => Request::new("GET", object),
            10..15 => Request::new("GET", self.list_path()),
            15..24 => self.delete(&object),
            24..26 if !is_namespace => Request::new("DELETE", self.selected_collection()),
            26..29 => self.write("PATCH", &object, MERGE, Body::Literal(json!({"metadata": {"finalizers": null}}))),
            29..41 if self.kind["status"].is_object() => {
                let table = &self.kind["status"];
                let status: Vec<_> = (0..2).filter_map(|_| self.field_of(table)).collect();
                let extra = if self.chance(25) { &fields[..] } else { &[] };
                self.edit(&format!("{object}/status"), &[&status, extra].concat())
            }
            41..49 if self.kind["scale"] == true => self.scale(&format!("{object}/scale")),
            41..46 if is_pod => {
                let binding =
                    self.with_precondition(json!({"metadata": {"name": self.name}, "target": {"name": "node-2"}}));
                Request::new("POST", format!("{object}/binding")).with(JSON, Body::Literal(binding))
            }
            46..49 if is_pod => {
                let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name}});
                Request::new("POST", format!("{object}/eviction")).with(JSON, Body::Literal(eviction))
            }
            41..49 if is_namespace => {
                let finalized = Body::LastSeenWith(json!({"spec": {"finalizers": null}}));
                self.write("PUT", &format!("{object}/finalize"), JSON, finalized)
            }
            _ => self.edit(&object, &fields),
        };
        Request { name: self.name.clone(), ..request }
    }

    /// Where a page ends depends on the objects that a selector skips, and other sequences have some.
    fn list_path(&mut self) -> String {
        let limit = if self.is_cluster_scoped() { 0 } else { self.pick([0, 1]) };
        format!("{}&limit={limit}", self.selected_collection())
    }

    fn write(&mut self, method: &'static str, path: &str, content_type: &'static str, body: Body) -> Request {
        Request::new(method, format!("{path}?{}", self.write_query(content_type == APPLY))).with(content_type, body)
    }

    fn create(&mut self, step: usize, fields: &[Field]) -> Request {
        let mut object = self.whole(fields);
        if self.chance(8) {
            object["metadata"]["name"] = Value::Null;
            // The step decides the order of two such objects in a list.
            object["metadata"]["generateName"] = format!("{}-{step}-generated-", self.scope).into();
        }
        self.write("POST", &self.collection(), JSON, Body::Literal(object))
    }

    fn edit(&mut self, path: &str, fields: &[Field]) -> Request {
        let mut fragment = self.fragment(fields);
        let (method, content_type, body) = match self.random.u8(..100) {
            0..25 => ("PATCH", APPLY, self.whole(fields)),
            25..45 => {
                json_patch::merge(&mut fragment, &self.identity());
                ("PATCH", APPLY, fragment)
            }
            45..52 => ("PUT", JSON, self.whole(fields)),
            52..64 => {
                fragment["apiVersion"] = self.version.into();
                return self.write("PUT", path, JSON, Body::LastSeenWith(fragment));
            }
            64..74 => {
                let operations = fields.iter().map(|(pointer, value)| {
                    json!({"op": self.pick(["add", "add", "add", "remove", "test"]), "path": pointer, "value": value})
                });
                let patch = Body::Literal(operations.collect());
                return self.write("PATCH", path, "application/json-patch+json", patch);
            }
            choice => {
                if let Some((pointer, _)) = fields.first().filter(|(pointer, _)| !pointer.contains("/0/"))
                    && self.chance(30)
                {
                    // The real server tells an empty map from an absent one when it compares immutable data.
                    let map = ["/data", "/binaryData", "/stringData"].into_iter().find(|map| pointer.starts_with(map));

                    set(&mut fragment, map.unwrap_or(pointer), Value::Null);
                }
                if choice < 87 {
                    ("PATCH", MERGE, fragment)
                } else {
                    // If one patch both adds and deletes an item, the real server does the two in a random order.
                    if self.chance(15) && fragment["metadata"].get("finalizers").is_none() {
                        fragment["metadata"]["$deleteFromPrimitiveList/finalizers"] = json!(["example.com/a"]);
                    }
                    ("PATCH", "application/strategic-merge-patch+json", fragment)
                }
            }
        };
        let body = Body::Literal(self.with_precondition(body));
        self.write(method, path, content_type, body)
    }

    fn scale(&mut self, path: &str) -> Request {
        let spec = json!({"replicas": self.pick([0, 1, 2, 3, 4, -1])});
        let scale =
            json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": self.name}, "spec": spec});
        let scale = Body::Literal(self.with_precondition(scale));
        match self.random.u8(..4) {
            0 => Request::new("GET", path.into()),
            1 => self.write("PUT", path, JSON, scale),
            2 => self.write("PATCH", path, APPLY, scale),
            _ => self.write("PATCH", path, MERGE, Body::Literal(json!({"spec": spec}))),
        }
    }

    fn delete(&mut self, path: &str) -> Request {
        let mut options = json!({"preconditions": self.precondition()});
        if self.chance(50) {
            options["propagationPolicy"] = self.pick(["Background", "Foreground", "Orphan"]).into();
        }
        if self.chance(40) {
            options["gracePeriodSeconds"] = self.pick([0, 3000, 9000]).into();
        }
        // The real server answers with an empty object if a dry run's policy takes away the last finalizer.
        if self.chance(8) && options["propagationPolicy"] != "Background" {
            options["dryRun"] = json!(["All"]);
        }
        Request::new("DELETE", path.into()).with(JSON, Body::Literal(options))
    }
}

/// Makes the objects on the way to the pointer, and gives up where something else is in the way.
fn set(object: &mut Value, pointer: &str, value: Value) {
    let place = pointer.split('/').skip(1).try_fold(object, |parent, key| match parent {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        Value::Object(_) | Value::Null => Some(&mut parent[key]),
        _ => None,
    });
    if let Some(place) = place {
        *place = value;
    }
}

//! Takes out of a transcript what two servers cannot agree on, and finds the first difference that is left.
//!
//! `docs/api-server.md` lists each thing that is taken out here. Keep the two the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde_json::{Value, json};

use crate::server::{items, text};

/// UIDs, cluster IPs, and the random part of generated names.
static RANDOM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}|10\.96\.[0-9]+\.[0-9]+|generated-[a-z0-9]{5}",
    )
    .unwrap()
});
static VERSION_IN_MESSAGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(precondition|record|meta)(: | \()[0-9]+\b").unwrap());

struct Mapping {
    now: Timestamp,
    /// In the order of their first appearance, which stands for them. So two that are equal stay equal.
    random_values: Vec<String>,
    /// Their rank stands for them, so their order is compared as well.
    resource_versions: BTreeSet<u64>,
}

pub(super) fn normalise(transcript: &mut [Value]) {
    let mut mapping = Mapping { now: Timestamp::now(), random_values: Vec::new(), resource_versions: BTreeSet::new() };
    for entry in &mut *transcript {
        simplify(entry);
        visit("", entry, &mut |key, value| {
            mapping.resource_versions.extend(text(value).parse::<u64>().ok().filter(|_| key == "resourceVersion"));
        });
    }
    for entry in transcript {
        let known = mapping.random_values.len();
        visit("", entry, &mut |key, value| mapping.replace(key, value));
        // Each dry run of the real server allocates the same placeholders, where this one picks free addresses.
        if entry["dryRun"] == true {
            mapping.random_values.truncate(known);
        }
    }
}

/// The real server stores a write whose change it undoes, if the time in the writer's managedFields entry has moved on
/// to another second. This takes such a write's event out, and gives its resourceVersion the value of the one before.
pub(super) fn forget_writes_of_times_only(transcript: &mut [Value]) {
    let mut last_states = BTreeMap::new();
    let mut earlier_versions = BTreeMap::<String, Value>::new();
    let first_watch = transcript.iter().find_map(|entry| entry.get("events")).map_or(&[][..], items);
    for event in first_watch {
        let mut rest = event["object"].clone();
        let mut version = rest["metadata"]["resourceVersion"].take();
        let mut times = Vec::new();
        visit("", &mut rest, &mut |key, value| times.extend((key == "time").then(|| value.take())));
        let name = text(&event["object"]["metadata"]["name"]);
        if let Some((last_rest, last_times, last_version)) = last_states.remove(name)
            && event["type"] == "MODIFIED"
            && rest == last_rest
            && times != last_times
        {
            earlier_versions.insert(text(&version).into(), Value::clone(&last_version));
            version = last_version;
        }
        last_states.insert(name, (rest, times, version));
    }
    for entry in transcript.iter_mut().filter(|_| !earlier_versions.is_empty()) {
        if let Some(Value::Array(events)) = entry.get_mut("events") {
            events.retain(|it| !earlier_versions.contains_key(text(&it["object"]["metadata"]["resourceVersion"])));
        }
        let Some(body) = entry.get_mut("body") else { continue };
        let list_metadata = body.get("items").map(|_| body["metadata"].clone());
        visit("", body, &mut |key, value| {
            if let Some(earlier) = earlier_versions.get(text(value)).filter(|_| key == "resourceVersion") {
                *value = earlier.clone();
            }
        });
        list_metadata.into_iter().for_each(|metadata| body["metadata"] = metadata);
    }
}

fn simplify(entry: &mut Value) {
    if let Some(Value::Array(warnings)) = entry.get_mut("warnings") {
        warnings.retain(|warning| text(warning).contains("unknown field"));
    }
    let Some(body) = entry.get_mut("body").filter(|body| body.is_object()) else { return };
    if body["status"] == "Failure" {
        simplify_failure(body);
    } else if text(&body["kind"]).ends_with("List") {
        // A list's resourceVersion counts the writes of all sequences. It must not be older than any item.
        let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
        assert!(items(&body["items"]).iter().all(|item| version(item) <= version(body)), "{body}");
        body["metadata"]["resourceVersion"] = "of the list".into();
        body["metadata"]["continue"] = (!text(&body["metadata"]["continue"]).is_empty()).into();
    }
}

fn simplify_failure(status: &mut Value) {
    let has_own_wording = [400, 422, 500].map(Value::from).contains(&status["code"]);
    if let Some(Value::Array(causes)) = status.pointer_mut("/details/causes") {
        // Whether the real server also calls the spec immutable depends on whether `requests` is empty or absent.
        if causes.iter().any(|cause| cause["field"] == "spec.resources[storage]") {
            causes.retain(|cause| cause["field"] != "spec");
        }
        let describe = |cause: &Value| {
            let message = if has_own_wording { "" } else { text(&cause["message"]) };
            format!("{} {} {message}", text(&cause["field"]), text(&cause["reason"]))
        };
        *causes = causes.iter().map(describe).collect::<BTreeSet<_>>().into_iter().map(Value::from).collect();
    }
    let message = text(&status["message"]);
    status["message"] = match message.split_once("StorageError: ").zip(message.split_once("AdditionalErrorMsg: ")) {
        // The runtime knows an apply that does not fit the schema by these words.
        _ if has_own_wording => json!(message.starts_with("failed to create typed patch object")),
        Some(((before, _), (_, after))) => VERSION_IN_MESSAGE.replace_all(&format!("{before}{after}"), "$1").into(),
        None => VERSION_IN_MESSAGE.replace_all(message, "$1").into(),
    };
}

/// Visits the scalars in an order that does not depend on the server.
fn visit(key: &str, value: &mut Value, scalar: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Object(members) => {
            members.sort_keys();
            members.iter_mut().filter(|(key, _)| *key != "fieldsV1").for_each(|(key, it)| visit(key, it, scalar));
        }
        Value::Array(list) => {
            if key == "managedFields" {
                // The servers order them by their times, in whole seconds.
                list.sort_by_key(|it| {
                    ["operation", "manager", "apiVersion", "subresource"].map(|key| it[key].to_string())
                });
            }
            list.iter_mut().for_each(|item| visit(key, item, scalar));
        }
        _ => scalar(key, value),
    }
}

impl Mapping {
    fn replace(&mut self, key: &str, value: &mut Value) {
        let string = text(value);
        if let Some(version) = string.parse::<u64>().ok().filter(|_| key == "resourceVersion") {
            *value = format!("version {}", self.resource_versions.range(..version).count()).into();
        } else if matches!(key, "nodePort" | "healthCheckNodePort") && (30000..32800).contains(&value.as_u64().unwrap())
        {
            *value = self.stand_in(&value.to_string()).into();
        } else if let Some(Ok(time)) = string.ends_with('Z').then(|| string.parse::<Timestamp>()) {
            // The sequences use grace periods of thousands of seconds, which this tells apart.
            let offset = (time.as_second() - self.now.as_second() + 500).div_euclid(1000);
            if offset >= 0 {
                *value = format!("now + {offset}000 s, in {} characters", string.len()).into();
            }
        } else if string.len() >= 36 || string.contains("10.96.") || string.contains("generated-") {
            *value = RANDOM.replace_all(string, |found: &regex::Captures| self.stand_in(&found[0])).into();
        }
    }

    fn stand_in(&mut self, random: &str) -> String {
        let known = self.random_values.iter().position(|known| known == random);
        let position = known.unwrap_or_else(|| {
            self.random_values.push(random.into());
            self.random_values.len() - 1
        });
        format!("<random {position}>")
    }
}

/// Each place where two values differ, with what is there in each.
pub(super) fn differences(path: &str, real: &Value, memory: &Value) -> Vec<String> {
    match (real, memory) {
        _ if real == memory => Vec::new(),
        (Value::Object(left), Value::Object(right)) => {
            let absent = Value::from("(absent)");
            let keys = BTreeSet::from_iter(left.keys().chain(right.keys()));
            let of_member = |key: &String| {
                differences(
                    &format!("{path}/{key}"),
                    left.get(key).unwrap_or(&absent),
                    right.get(key).unwrap_or(&absent),
                )
            };
            keys.into_iter().flat_map(of_member).collect()
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => (0..left.len())
            .flat_map(|index| differences(&format!("{path}/{index}"), &left[index], &right[index]))
            .collect(),
        _ => vec![format!("  at {path}\n    real:      {real}\n    in memory: {memory}")],
    }
}

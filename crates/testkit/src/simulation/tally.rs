//! Counts what a run's end state cannot show: deletions, random values that were replaced, and refused writes. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::Setup;
use super::history::{
    Actor, Entry, History, at, finalizers, is_bookkeeping, is_protection, key, metadata, outside_id, owner_references,
    title,
};
use super::network::{Described, status_message};
use super::normalise::{is_compared, is_rollout_history};
use crate::server::{Json, RequestInfo, is_terminating};

const GENERATED_SUFFIX: usize = 5;
/// A write that is refused this many times in a row has lost no mere race.
const LASTING_REFUSALS: usize = 5;

/// By the title of an object. Those with generated names count together, under their prefix.
#[derive(Clone, Default)]
pub(super) struct Deletions(BTreeMap<String, Group>);

#[derive(Clone, Default)]
struct Group {
    is_generated: bool,
    /// How many exist and are not being deleted.
    alive: usize,
    /// How many did at the checkpoint before.
    alive_earlier: usize,
    /// For each deletion that was not the user's: the object's title, and how many of the group it left.
    deleted: Vec<(String, usize)>,
}

impl Deletions {
    pub(super) fn count(history: &History, setup: &Setup) -> Self {
        let mut groups = BTreeMap::<String, Group>::new();
        let mut deleted_uids = BTreeSet::new();
        // It is right to delete an object that a late request made, or that was made for an owner that had been deleted.
        let mut made_too_late = BTreeSet::new();
        for change in history.changes().filter(|change| change.before.is_none() || change.begins_deletion()) {
            let object = change.object();
            let uid = metadata(object, "uid");
            if !is_compared(&change.id, object, setup) {
                continue;
            }
            if change.before.is_none() {
                let is_deleted = |owner: &Value| owner["uid"].as_str().is_some_and(|uid| deleted_uids.contains(uid));
                let owners = owner_references(object);
                let has_no_owner_left = !owners.is_empty() && owners.iter().all(is_deleted);
                made_too_late.extend((change.is_late || has_no_owner_left).then_some(uid));
                group_of(&mut groups, object).alive += 1;
                continue;
            }
            deleted_uids.insert(uid);
            let group = group_of(&mut groups, object);
            group.alive = group.alive.saturating_sub(1);
            if change.actor != Actor::User && !made_too_late.contains(uid) {
                group.deleted.push((title(object), group.alive));
            }
        }
        count_outside(history, setup, &mut groups);
        // An object that was installed before the run is kept too, and a past revision need not be.
        for (id, object) in history.objects.iter().filter(|(_, object)| !is_terminating(object)) {
            let group = group_of(&mut groups, object);
            group.alive = if is_rollout_history(id, object) { 0 } else { group.alive.max(1) };
        }
        Self(groups)
    }

    /// What both of two undisturbed runs keep, with the deletions of the one that has more.
    pub(super) fn allowed_with(&self, other: &Self, earlier: Option<&Self>) -> Self {
        let common = self.0.iter().filter_map(|(name, one)| {
            let other = other.0.get(name)?;
            let more = std::cmp::max_by_key(one, other, |group| group.deleted.len());
            let alive_earlier = earlier.and_then(|earlier| earlier.0.get(name)).map_or(0, |group| group.alive);
            Some((name.clone(), Group { alive: one.alive.min(other.alive), alive_earlier, ..more.clone() }))
        });
        Self(common.filter(|(_, group)| group.alive > 0).collect())
    }

    /// An object whose deletion is not among those allowed.
    ///
    /// Where names are generated, a lost reply may leave one too many. Deleting any one of them is then right.
    pub(super) fn beyond(&self, allowed: &Self) -> Option<String> {
        allowed.0.iter().find_map(|(name, kept)| {
            let deleted = &self.0.get(name)?.deleted;
            let wrong = match kept.is_generated {
                true => deleted.iter().find(|(_, left)| kept.deleted.is_empty() && *left < kept.alive_earlier.max(1)),
                false => deleted.get(kept.deleted.len()),
            };
            wrong.map(|(title, _)| title.clone())
        })
    }
}

/// Each entry of the outside system counts as an object.
fn count_outside(history: &History, setup: &Setup, groups: &mut BTreeMap<String, Group>) {
    let id = outside_id();
    let entries = |system: Option<&Value>| system.map(|it| entries(&it["state"], setup)).unwrap_or_default();
    for change in history.changes().filter(|change| change.id == id && change.actor.is_operator()) {
        for entry in entries(change.before.as_deref()).difference(&entries(change.after.as_deref())) {
            groups.entry(entry.clone()).or_default().deleted.push((entry.clone(), 0));
        }
    }
    for entry in entries(history.objects.get(&id).map(|system| &**system)) {
        groups.entry(entry).or_default().alive = 1;
    }
}

/// An entry that the operator has added to the outside system, and that is still there although its finalizers have all gone.
pub(super) fn left_outside(history: &History, setup: &Setup) -> Option<String> {
    let has_finalizer = |object: &Value| finalizers(object).any(|it| !is_protection(it));
    let writes = || history.changes().filter(|change| change.actor.is_operator());
    if !writes().any(|change| has_finalizer(change.object())) || history.objects.values().any(|it| has_finalizer(it)) {
        return None;
    }
    let id = outside_id();
    let entries = |system: Option<&Value>| system.map(|it| entries(&it["state"], setup)).unwrap_or_default();
    let left = entries(history.objects.get(&id).map(|system| &**system));
    writes().filter(|change| change.id == id).find_map(|change| {
        let added = &entries(change.after.as_deref()) - &entries(change.before.as_deref());
        added.intersection(&left).next().cloned()
    })
}

/// The keys of the maps, and the strings in the lists, that the state is or directly has.
fn entries(state: &Value, setup: &Setup) -> BTreeSet<String> {
    let fields = state.members().filter(|(name, _)| !setup.ignored_fields.contains(name));
    let collections = fields.map(|(name, value)| (format!("'s {name}"), value)).chain([(String::new(), state)]);
    let mut entries = BTreeSet::new();
    for (owner, collection) in collections {
        let names =
            collection.members().map(|(name, _)| &**name).chain(collection.items().iter().filter_map(Value::as_str));
        entries.extend(names.map(|name| format!("{name:?} in the outside system{owner}")));
    }
    entries
}

fn group_of<'a>(groups: &'a mut BTreeMap<String, Group>, object: &Value) -> &'a mut Group {
    let is_generated = has_generated_name(object);
    let name = metadata(object, if is_generated { "generateName" } else { "name" });
    let name = format!("{} {}", object["kind"].as_str().unwrap_or_default(), key(metadata(object, "namespace"), name));
    groups.entry(name).or_insert_with(|| Group { is_generated, ..Group::default() })
}

/// A StatefulSet's pod has a `generateName` too, but its name is fixed.
fn has_generated_name(object: &Value) -> bool {
    let prefix = metadata(object, "generateName");
    !prefix.is_empty() && metadata(object, "name").len() == prefix.len() + GENERATED_SUFFIX
}

/// The most times that the operator has replaced the value at a path in any one object of a kind, and that object's title.
pub(super) fn rewrites(history: &History, kind: &str, path: &[String]) -> Option<(usize, String)> {
    let mut by_uid = BTreeMap::<&str, (&Value, usize)>::new();
    let mut most: Option<(usize, String)> = None;
    for change in history.changes().filter(|change| change.object()["kind"] == kind) {
        let object = change.object();
        let Some(value) = at(object, path).filter(|value| !value.is_null()) else { continue };
        let (last, count) = by_uid.entry(metadata(object, "uid")).or_insert((value, 0));
        let old = std::mem::replace(last, value);
        if old != value && change.actor.is_operator() && !is_copied_from_server(history, old) {
            *count += 1;
            if most.as_ref().is_none_or(|(most, _)| *count > *most) {
                most = Some((*count, title(object)));
            }
        }
    }
    most
}

/// Whether a value has in it something that the server or a node chose, which a fault may rightly change.
fn is_copied_from_server(history: &History, value: &Value) -> bool {
    let text = value.to_string();
    history.changes().any(|change| {
        let object = change.object();
        let name = Some(metadata(object, "name")).filter(|_| has_generated_name(object));
        let addresses = [&object["status"]["podIP"], &object["spec"]["clusterIP"]].map(Value::as_str);
        let chosen = ["uid", "resourceVersion"].map(|member| Some(metadata(object, member)));
        chosen.into_iter().chain(addresses).chain([name]).flatten().any(|it| !it.is_empty() && text.contains(it))
    })
}

/// A write of the operator that the server has refused at each of its last attempts, the latest of them `within` this time.
pub(super) fn lasting_refusal(history: &History, setup: &Setup, counts: fn(&RequestInfo) -> bool) -> Option<String> {
    let mut streaks = BTreeMap::<_, (usize, _, _, _)>::new();
    for (time, entry) in &history.entries {
        let Entry::Request { actor: Actor::Operator(_), request, code, refusal } = entry else { continue };
        if !request.verb.is_write() || is_bookkeeping(&request.group, &request.plural) || !counts(request) {
            continue;
        }
        let target = (&request.plural, &request.namespace, &request.name, &request.subresource);
        // To delete what is not there is one way of making sure that it has gone.
        match refusal.as_ref().filter(|_| *code != 404 || request.subresource == "status") {
            Some(status) => {
                let count = streaks.get(&target).map_or(0, |(count, ..)| *count) + 1;
                streaks.insert(target, (count, *time, request, status));
            }
            None => _ = streaks.remove(&target),
        }
    }
    let is_recent = |time: &Duration| history.elapsed() < *time + setup.quiet_period.mul_f32(0.9);
    let (.., request, status) =
        streaks.into_values().find(|(count, time, ..)| *count >= LASTING_REFUSALS && is_recent(time))?;
    Some(format!("{}, which is refused: {}", Described(Some(request)), status_message(status)))
}

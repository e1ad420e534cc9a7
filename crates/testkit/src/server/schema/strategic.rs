//! Strategic merge patches.

use serde_json::{Map, Value};

use super::types::{PatchStrategy, Type};

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder/";
const DELETE_FROM_LIST: &str = "$deleteFromPrimitiveList/";

type Fields = Map<String, Value>;

pub(super) fn merge_object(of: &Type, target: &mut Fields, patch: &Fields) -> Result<(), String> {
    if let Some(directive) = patch.get(PATCH) {
        match directive.as_str() {
            Some("replace") => *target = patch.clone(),
            Some("delete") => target.clear(),
            _ => return Err(unknown_directive(directive)),
        }
        target.remove(PATCH);
        return Ok(());
    }
    retain_keys(target, patch)?;
    // The order of a list is settled against the list as it was before the patch.
    let mut orders = Vec::new();
    for (name, order) in directives(patch, SET_ORDER) {
        let order = order.as_array().ok_or("invalid patch format of setElementOrder list")?;
        let key = MergeKey::of(of, name);
        key.check_order(items_of(patch.get(name)), order)?;
        orders.push((name, order, items_of(target.get(name)).to_vec()));
    }
    for (name, value) in patch.iter().filter(|(name, _)| !is_directive(name)) {
        merge_field(of, target, name, value)?;
    }
    for (name, order, original) in orders {
        if let Some(Value::Array(items)) = target.get_mut(name) {
            MergeKey::of(of, name).arrange(items, &order.iter().collect::<Vec<_>>(), &original);
        }
    }
    for (name, unwanted) in directives(patch, DELETE_FROM_LIST) {
        if let Some(Value::Array(items)) = target.get_mut(name) {
            items.retain(|item| !items_of(Some(unwanted)).contains(item));
        }
    }
    Ok(())
}

fn merge_field(of: &Type, target: &mut Fields, name: &str, patch: &Value) -> Result<(), String> {
    let strategy = of.declared(name).map_or(PatchStrategy::Default, |field| field.patch_strategy);
    match (target.get_mut(name), patch, strategy) {
        (Some(Value::Object(fields)), Value::Object(patch), PatchStrategy::Default) => {
            merge_object(of.child(name), fields, patch)?;
        }
        (Some(Value::Array(items)), Value::Array(patch), PatchStrategy::Merge(key)) => {
            MergeKey(key).merge_list(of.child(name).child(""), items, patch)?;
        }
        (Some(old @ Value::Array(_)), Value::Array(_), _) | (Some(old @ Value::Object(_)), Value::Object(_), _) => {
            *old = patch.clone();
        }
        _ => match as_new_value(patch).filter(|value| !value.is_null()) {
            Some(value) => _ = target.insert(name.into(), value),
            None => _ = target.remove(name),
        },
    }
    Ok(())
}

/// What a patch leaves where there is nothing to merge it with: no nulls, and no object that has a `$patch`.
fn as_new_value(patch: &Value) -> Option<Value> {
    match patch {
        Value::Object(fields) if fields.contains_key(PATCH) => None,
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            Some(Value::Object(set.filter_map(|(name, value)| Some((name.clone(), as_new_value(value)?))).collect()))
        }
        Value::Array(items) => Some(items.iter().filter_map(as_new_value).collect()),
        _ => Some(patch.clone()),
    }
}

fn retain_keys(target: &mut Fields, patch: &Fields) -> Result<(), String> {
    let Some(retained) = patch.get(RETAIN_KEYS) else { return Ok(()) };
    let is_retained = |name: &str| items_of(Some(retained)).iter().any(|key| key == name);
    let mut set = patch.iter().filter(|(name, value)| !value.is_null() && !is_directive(name));
    if !retained.is_array() || !set.all(|(name, _)| is_retained(name)) {
        return Err("invalid patch format of retainKeys".into());
    }
    target.retain(|name, _| is_retained(name));
    Ok(())
}

/// The field that identifies the items of a list. It is empty if the items are their own identity.
#[derive(Clone, Copy)]
struct MergeKey(&'static str);

impl MergeKey {
    fn of(parent: &Type, name: &str) -> Self {
        match parent.declared(name).map(|field| field.patch_strategy) {
            Some(PatchStrategy::Merge(key)) => Self(key),
            _ => Self(""),
        }
    }

    fn identity(self, item: &Value) -> Option<&Value> {
        if self.0.is_empty() { Some(item) } else { item.get(self.0) }
    }

    fn required_identity(self, item: &Value) -> Result<&Value, String> {
        self.identity(item).ok_or_else(|| format!("map: {item} does not contain declared merge key: {}", self.0))
    }

    fn position<'a>(self, items: impl IntoIterator<Item = &'a Value>, item: &Value) -> Option<usize> {
        items.into_iter().position(|other| self.identity(other) == self.identity(item))
    }

    fn merge_list(self, of: &Type, items: &mut Vec<Value>, patch: &[Value]) -> Result<(), String> {
        let (directives, plain): (Vec<_>, Vec<_>) = patch.iter().partition(|item| item.get(PATCH).is_some());
        for item in &directives {
            match item[PATCH].as_str() {
                Some("delete") => {
                    let unwanted = self.required_identity(item)?;
                    items.retain(|item| self.identity(item) != Some(unwanted));
                }
                Some("replace") => {}
                _ => return Err(unknown_directive(&item[PATCH])),
            }
        }
        if directives.iter().any(|item| item[PATCH] == "replace") {
            *items = plain.into_iter().cloned().collect();
            return Ok(());
        }
        let original = items.clone();
        for &item in &plain {
            self.required_identity(item)?;
            match self.position(&*items, item) {
                None => items.push(item.clone()),
                Some(position) => {
                    if let (Value::Object(fields), Value::Object(patch)) = (&mut items[position], item) {
                        merge_object(of, fields, patch)?;
                    }
                }
            }
        }
        self.arrange(items, &plain, &original);
        Ok(())
    }

    /// The items of a patch must come in the order that its `$setElementOrder` gives them.
    fn check_order(self, patch: &[Value], order: &[Value]) -> Result<(), String> {
        order.iter().try_for_each(|item| self.required_identity(item).map(drop))?;
        let mut remaining = order.iter();
        let mut plain = patch.iter().filter(|item| item.get(PATCH).is_none());
        if order.is_empty() || plain.all(|item| self.position(&mut remaining, item).is_some()) {
            return Ok(());
        }
        let patch = Value::from(patch);
        Err(format!("The order in patch list: {patch} doesn't match $setElementOrder list: {}", Value::from(order)))
    }

    /// Puts the items that `order` names in that order. Any other item goes before the next of them only if it was
    /// before that one in `original`.
    fn arrange(self, items: &mut Vec<Value>, order: &[&Value], original: &[Value]) {
        let rank = |item: &Value| self.position(order.iter().copied(), item);
        let (mut named, mut others): (Vec<_>, Vec<_>) = items.drain(..).partition(|item| rank(item).is_some());
        named.sort_by_key(rank);
        others.sort_by_key(|item| self.position(original, item));
        let mut others = others.into_iter().peekable();
        for item in named {
            let was_at = self.position(original, &item);
            let was_before = |other: &Value| self.position(original, other).is_some_and(|at| Some(at) < was_at);
            items.extend(std::iter::from_fn(|| others.next_if(was_before)));
            items.push(item);
        }
        items.extend(others);
    }
}

/// The directives with this prefix, each with the name of the list that it is about.
fn directives<'a>(patch: &'a Fields, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    patch.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value)))
}

fn is_directive(name: &str) -> bool {
    name == RETAIN_KEYS || name.starts_with(SET_ORDER) || name.starts_with(DELETE_FROM_LIST)
}

fn items_of(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn unknown_directive(directive: &Value) -> String {
    format!("unknown patch type: {directive}")
}

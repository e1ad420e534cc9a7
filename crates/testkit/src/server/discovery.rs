//! The discovery documents, in the aggregated form and the plain one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, Response};
use kube::core::Version;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::catalog::{BINDING_KIND, Catalog, EVICTION_KIND, SCALE_KIND, is_unmodelled};
use super::failure::{Failure, Result};
use super::json::Json;
use super::reply::Reply;
use super::request::header;
use super::resource::Resource;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Those that have been asked for, by their path and by whether they are aggregated.
#[derive(Default)]
pub(super) struct Documents(Mutex<BTreeMap<(String, bool), Bytes>>);

struct Subresource<'a> {
    name: &'static str,
    kind: &'a Resource,
    verbs: &'static [&'static str],
}

/// Answers a request whose path names no resource.
pub(super) fn answer(catalog: &Catalog, head: &Parts) -> Result<Response<Reply>> {
    if head.method != Method::GET {
        return Err(Failure::unmodelled(format_args!("{} {}", head.method, head.uri.path())));
    }
    let path = head.uri.path().trim_matches('/');
    let is_aggregated = matches!(path, "api" | "apis") && header(head, &ACCEPT).contains(AGGREGATED);
    let key = (path.to_owned(), is_aggregated);
    let mut documents = catalog.documents.0.lock();
    if !documents.contains_key(&key) {
        documents.insert(key.clone(), document(catalog, path, is_aggregated)?.to_string().into());
    }
    let mut response = Reply::Whole(documents[&key].clone()).with_code(200);
    if is_aggregated {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(AGGREGATED));
    }
    Ok(response)
}

fn document(catalog: &Catalog, path: &str, is_aggregated: bool) -> Result<Value> {
    let mut groups = Vec::new();
    for resource in catalog.resources().filter(|resource| !resource.group.is_empty()) {
        if !groups.contains(&resource.group.as_str()) {
            groups.push(&resource.group);
        }
    }
    Ok(match path.split('/').collect::<Vec<_>>()[..] {
        ["api"] if is_aggregated => aggregated(catalog, &[""]),
        ["apis"] if is_aggregated => aggregated(catalog, &groups),
        ["api"] => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        ["apis"] => {
            let groups: Value = groups.iter().map(|group| plain_group(catalog, group)).collect();
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
        }
        ["apis", group] if groups.contains(&group) => {
            let mut group = plain_group(catalog, group);
            group.set("kind", "APIGroup");
            group.set("apiVersion", "v1");
            group
        }
        ["api", version] => plain_resources(catalog, "", version)?,
        ["apis", group, version] => plain_resources(catalog, group, version)?,
        ["apis", group] if !is_unmodelled(group, "v1", "") => return Err(Failure::no_such_path()),
        ["version"] => json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.0+lookout", "gitCommit": "", "gitTreeState": "",
            "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
        }),
        _ => return Err(Failure::unmodelled(format_args!("the path /{path}"))),
    })
}

/// The preferred one comes first.
fn versions<'a>(catalog: &'a Catalog, group: &str) -> Vec<&'a str> {
    let mut versions: Vec<_> = catalog.resources().filter(|it| it.group == group).map(|it| &*it.version).collect();
    versions.sort_by_cached_key(|version| Reverse(Version::parse(version).priority()));
    versions.dedup();
    versions
}

fn served<'a>(catalog: &'a Catalog, group: &str, version: &str) -> impl Iterator<Item = &'a Resource> {
    catalog.resources().filter(move |it| it.group == group && it.version == version).map(|resource| &**resource)
}

fn verbs(resource: &Resource) -> Value {
    let all = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
    all.into_iter().filter(|verb| *verb != "deletecollection" || !resource.is("", "namespaces")).collect()
}

fn subresources(resource: &Resource) -> impl Iterator<Item = Subresource<'_>> {
    const EDIT: &[&str] = &["get", "patch", "update"];
    let is_pod = resource.is("", "pods");
    let all = [
        (is_pod, Subresource { name: "binding", kind: &BINDING_KIND, verbs: &["create"] }),
        (is_pod, Subresource { name: "eviction", kind: &EVICTION_KIND, verbs: &["create"] }),
        (resource.is("", "namespaces"), Subresource { name: "finalize", kind: resource, verbs: &["update"] }),
        (resource.scale.is_some(), Subresource { name: "scale", kind: &SCALE_KIND, verbs: EDIT }),
        (resource.has_status, Subresource { name: "status", kind: resource, verbs: EDIT }),
    ];
    all.into_iter().filter_map(|(is_served, subresource)| is_served.then_some(subresource))
}

fn aggregated(catalog: &Catalog, groups: &[&str]) -> Value {
    let kind = |it: &Resource| json!({"group": it.group, "version": it.version, "kind": it.kind});
    let describe = |resource: &Resource| {
        let scope = if resource.is_namespaced { "Namespaced" } else { "Cluster" };
        let mut entry = json!({
            "resource": resource.plural, "responseKind": kind(resource), "scope": scope,
            "singularResource": resource.singular, "verbs": verbs(resource),
        });
        entry.set("shortNames", resource.short_names.clone());
        entry.set("categories", resource.categories.clone());
        for it in subresources(resource) {
            entry.push(
                "subresources",
                json!({"subresource": it.name, "responseKind": kind(it.kind), "verbs": it.verbs}),
            );
        }
        entry
    };
    let items = groups.iter().map(|group| {
        let versions = versions(catalog, group).into_iter().map(|version| {
            let resources: Value = served(catalog, group, version).map(describe).collect();
            json!({"version": version, "resources": resources, "freshness": "Current"})
        });
        let metadata = if group.is_empty() { json!({}) } else { json!({"name": group}) };
        json!({"metadata": metadata, "versions": Value::from_iter(versions)})
    });
    json!({
        "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {},
        "items": Value::from_iter(items),
    })
}

fn plain_group(catalog: &Catalog, group: &str) -> Value {
    let describe = |version| json!({"groupVersion": format!("{group}/{version}"), "version": version});
    let versions: Value = versions(catalog, group).into_iter().map(describe).collect();
    json!({"name": group, "preferredVersion": versions[0], "versions": versions})
}

fn plain_resources(catalog: &Catalog, group: &str, version: &str) -> Result<Value> {
    let mut list = json!({"kind": "APIResourceList", "apiVersion": "v1"});
    for resource in served(catalog, group, version) {
        list.set("groupVersion", &*resource.api_version);
        let mut entry = json!({
            "name": resource.plural, "singularName": resource.singular, "namespaced": resource.is_namespaced,
            "kind": resource.kind, "verbs": verbs(resource),
        });
        entry.set("shortNames", resource.short_names.clone());
        entry.set("categories", resource.categories.clone());
        list.push("resources", entry);
        for Subresource { name, kind, verbs } in subresources(resource) {
            let mut entry = json!({
                "name": format!("{}/{name}", resource.plural), "singularName": "",
                "namespaced": resource.is_namespaced, "kind": kind.kind, "verbs": verbs,
            });
            if kind.group != resource.group {
                entry.set("group", &*kind.group);
                entry.set("version", &*kind.version);
            }
            list.push("resources", entry);
        }
    }
    match list.get("resources") {
        Some(_) => Ok(list),
        None if is_unmodelled(group, version, "horizontalpodautoscalers") => {
            Err(Failure::unmodelled(format_args!("the API {group}/{version}")))
        }
        None => Err(Failure::no_such_path()),
    }
}

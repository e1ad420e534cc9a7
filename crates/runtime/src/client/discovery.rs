use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::core::ApiResource;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::transport::{self, escape};
use crate::ResourceType;
use crate::source::SourceError;

const DEADLINE: Duration = Duration::from_secs(20);
const CONCURRENT_REQUESTS: usize = 8;
/// Servers that have it send all groups at once. Others ignore it, and are asked about each group.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

/// The resources that a cluster served at one moment.
#[derive(Debug, Clone)]
pub struct Discovery {
    /// In the server's order of preference, of groups and then of versions.
    resources: Vec<ServedResource>,
    unavailable: Vec<String>,
}

/// One version of one resource.
#[derive(Debug, Clone)]
pub struct ServedResource {
    resource: ResourceType,
    singular: String,
    short_names: Vec<String>,
    categories: Vec<String>,
    verbs: Vec<String>,
}

/// A name that no served resource has.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the server has no resource {name:?}{}", unavailable_note(.unavailable))]
pub struct UnknownResource {
    name: String,
    unavailable: Vec<String>,
}

fn unavailable_note(unavailable: &[String]) -> String {
    match unavailable {
        [] => String::new(),
        _ => format!(", unless it is in {}, which did not answer", unavailable.join(" or ")),
    }
}

impl ServedResource {
    /// The resource, for an informer or a request.
    pub fn resource(&self) -> &ResourceType {
        &self.resource
    }

    /// Whether it has a verb such as `watch`. This says nothing of the caller's permissions.
    pub fn supports(&self, verb: &str) -> bool {
        self.verbs.iter().any(|supported| supported == verb)
    }
}

impl Discovery {
    /// Asks the server. A group that fails is listed as [unavailable](Self::unavailable), and does not fail the rest.
    pub async fn fetch(client: &kube::Client) -> Result<Self, SourceError> {
        let (core, named) = futures::try_join!(fetch::<Root>(client, "/api"), fetch::<Root>(client, "/apis"))?;
        let versions = stream::iter([core, named].into_iter().flat_map(Root::into_versions).collect::<Vec<_>>());
        let versions: Vec<_> =
            versions.map(|(name, listed)| complete(client, name, listed)).buffered(CONCURRENT_REQUESTS).collect().await;

        let mut discovery = Self { resources: Vec::new(), unavailable: Vec::new() };
        for (api_version, resources) in versions {
            match resources {
                Some(resources) => {
                    discovery.resources.extend(resources.into_iter().filter_map(|listed| listed.served(&api_version)))
                }
                None => discovery.unavailable.push(api_version),
            }
        }
        Ok(discovery)
    }

    /// Every version of every resource, preferred ones first. Subresources are left out.
    pub fn resources(&self) -> &[ServedResource] {
        &self.resources
    }

    /// The API versions that the server lists but could not describe, as when an extension server is down.
    pub fn unavailable(&self) -> &[String] {
        &self.unavailable
    }

    /// Whether the resource is served at no version, and its whole group has answered.
    pub(super) fn lacks(&self, resource: &ResourceType) -> bool {
        let ApiResource { group, plural, .. } = resource.api();
        let is_in_group = |version: &String| version.split_once('/').map_or("", |(group, _)| group) == group;
        let is_it = |api: &ApiResource| api.group == *group && api.plural == *plural;
        // Every server has some resources, so an answer with none came from something else.
        !self.resources.is_empty()
            && !self.unavailable.iter().any(is_in_group)
            && !self.resources.iter().any(|served| is_it(served.resource.api()))
    }

    /// The resources in a category such as `all`, each at its preferred version.
    pub fn category(&self, name: &str) -> Vec<&ServedResource> {
        let mut seen = HashSet::new();
        let members = self.resources.iter().filter(|served| served.categories.iter().any(|category| category == name));
        members.filter(|served| seen.insert(served.resource.to_string())).collect()
    }

    /// Finds a resource by any name that kubectl takes: `pods`, `po`, `Pod`, `deployments.apps`, `deployments.v1.apps`.
    pub fn resolve(&self, name: &str) -> Result<&ServedResource, UnknownResource> {
        let lowercase = name.to_lowercase();
        let (word, qualifier) = lowercase.split_once('.').unwrap_or((&lowercase, ""));
        let is_exact = |api: &ApiResource| {
            let versioned = format!("{}.{}", api.version, api.group);
            ["", &api.group, &versioned, versioned.trim_end_matches('.')].contains(&qualifier)
        };
        let is_named = |served: &&ServedResource| {
            let api = served.resource.api();
            api.plural == word || served.singular == word || api.kind.eq_ignore_ascii_case(word)
        };
        let find = |is_in_group: &dyn Fn(&ApiResource) -> bool| {
            let mut candidates = self.resources.iter().filter(|served| is_in_group(served.resource.api()));
            let named = candidates.clone().find(is_named);
            named.or_else(|| candidates.find(|served| served.short_names.iter().any(|short| short == word)))
        };
        find(&is_exact)
            .or_else(|| find(&|api| api.group.starts_with(qualifier)))
            .ok_or_else(|| UnknownResource { name: name.into(), unavailable: self.unavailable.clone() })
    }
}

async fn fetch<T: DeserializeOwned>(client: &kube::Client, path: &str) -> Result<T, SourceError> {
    let body = async {
        let response = transport::send(client, transport::get(path, AGGREGATED), Vec::new()).await?;
        transport::read_body(response, kube_lookout_wire::MAX_OBJECT_BYTES).await
    };
    let body = tokio::time::timeout(DEADLINE, body).await.map_err(|_| SourceError::Timeout(DEADLINE))??;
    serde_json::from_slice(&body).map_err(|error| SourceError::Unreadable(error.into()))
}

/// Gives the resources of an API version, asking for them if the root did not list them.
async fn complete(
    client: &kube::Client,
    api_version: String,
    listed: Option<Version>,
) -> (String, Option<Vec<Listed>>) {
    let path = match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(&api_version)),
    };
    let version = if listed.is_some() { listed } else { fetch(client, &path).await.ok() };
    (
        api_version,
        version.filter(|version| version.freshness != "Stale").map(|version| version.resources.unwrap_or_default()),
    )
}

/// `/api` or `/apis`, in the aggregated form (`items`) or the plain one (`versions`, `groups`).
#[derive(Deserialize, Default)]
#[serde(default)]
struct Root {
    items: Option<Vec<Group>>,
    versions: Vec<String>,
    groups: Vec<Group>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Group {
    name: String,
    metadata: kube::core::ObjectMeta,
    versions: Vec<Version>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Version {
    version: String,
    resources: Option<Vec<Listed>>,
    freshness: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Listed {
    #[serde(alias = "resource")]
    name: String,
    #[serde(alias = "singularResource")]
    singular_name: String,
    kind: String,
    response_kind: Option<ResponseKind>,
    namespaced: bool,
    scope: String,
    verbs: Option<Vec<String>>,
    short_names: Vec<String>,
    categories: Vec<String>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: String,
}

impl Root {
    fn into_versions(self) -> Vec<(String, Option<Version>)> {
        let mut versions: Vec<_> = self.versions.into_iter().map(|version| (version, None)).collect();
        let is_aggregated = self.items.is_some();
        for group in self.items.unwrap_or(self.groups) {
            let name = group.metadata.name.unwrap_or(group.name);
            for version in group.versions {
                let api_version = format!("{name}/{}", version.version).trim_start_matches('/').to_owned();
                versions.push((api_version, is_aggregated.then_some(version)));
            }
        }
        versions
    }
}

impl Listed {
    fn served(self, api_version: &str) -> Option<ServedResource> {
        let kind = self.response_kind.map_or(self.kind, |response| response.kind);
        if kind.is_empty() || self.name.contains('/') {
            return None;
        }
        let new = if self.namespaced || self.scope == "Namespaced" {
            ResourceType::namespaced
        } else {
            ResourceType::cluster_scoped
        };
        Some(ServedResource {
            resource: new(api_version, &kind, &self.name),
            singular: self.singular_name,
            short_names: self.short_names,
            categories: self.categories,
            verbs: self.verbs.unwrap_or_default(),
        })
    }
}

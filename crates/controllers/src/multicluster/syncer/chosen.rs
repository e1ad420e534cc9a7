//! A custom resource that the settings choose to sync.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use kube_lookout::ResourceType;
use serde_json::Value;

use crate::setting::FromConfig;

/// It is written as the name of a CRD and one of its versions: `widgets.example.com/v1`.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Chosen {
    pub(super) plural: String,
    pub(super) group: String,
    pub(super) version: String,
}

/// No two are of the same CRD.
#[derive(Default)]
pub(super) struct Choices(pub(super) Vec<Chosen>);

impl FromConfig for Choices {
    const EXPECTED: &'static str = "a list such as [widgets.example.com/v1], which names each CRD once, in lower case \
        and with a version, and has nothing of the group tenancy.x-k8s.io";

    fn read(value: &Value) -> Option<Self> {
        let all: Vec<_> = Vec::<String>::read(value)?.iter().map(|text| Chosen::parse(text)).collect::<Option<_>>()?;
        let names = BTreeSet::from_iter(all.iter().map(Chosen::definition));
        // With a VirtualCluster, a tenant could attach any server as another tenant.
        (names.len() == all.len() && all.iter().all(|it| it.group != "tenancy.x-k8s.io")).then_some(Self(all))
    }
}

impl Chosen {
    fn parse(text: &str) -> Option<Self> {
        let is_label = |text: &str| !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        let (name, version) = text.split_once('/')?;
        let (plural, group) = name.split_once('.')?;
        let is_valid = group.contains('.') && name.split('.').all(is_label) && is_label(version);
        is_valid.then(|| Self { plural: plural.into(), group: group.into(), version: version.into() })
    }

    /// The name of its CRD.
    pub(super) fn definition(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    /// Fails if the CRD cannot be synced at the chosen version.
    pub(super) fn version_in<'a>(
        &self,
        definition: &'a CustomResourceDefinition,
    ) -> anyhow::Result<&'a CustomResourceDefinitionVersion> {
        let name = self.definition();
        ensure!(definition.spec.scope == "Namespaced", "cannot sync {name}: it is cluster-scoped");
        let served = definition.spec.versions.iter().find(|it| it.served && it.name == self.version);
        served.with_context(|| format!("cannot sync {name}: the shared cluster does not serve {}", self.version))
    }

    pub(super) fn resource_in(&self, definition: &CustomResourceDefinition) -> ResourceType {
        ResourceType::namespaced(&format!("{}/{}", self.group, self.version), &definition.spec.names.kind, &self.plural)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_needs_a_plural_a_group_and_a_version() {
        let read = |text: &str| Chosen::parse(text).map(|chosen| (chosen.definition(), chosen.version));
        assert_eq!(read("widgets.example.com/v1"), Some(("widgets.example.com".into(), "v1".into())));
        let wrong = ["widgets.example.com", "example.com/v1", "*.example.com/v1", "a..com/v1", "a.b.c/v1/status"];
        assert_eq!(wrong.map(read), [const { None }; 5]);
        let twice = serde_json::json!(["a.b.c/v1", "a.b.c/v2"]);
        assert!(Choices::read(&twice).or(Choices::read(&"virtualclusters.tenancy.x-k8s.io/v1".into())).is_none());
    }
}

//! A custom resource that the settings choose to sync.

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
    version: String,
}

impl FromConfig for Chosen {
    const EXPECTED: &'static str = "the name of a CRD and a version, such as widgets.example.com/v1";
    const EXPECTED_LIST: &'static str = "a list of names of CRDs, each with a version, such as widgets.example.com/v1";

    fn read(value: &Value) -> Option<Self> {
        let is_label = |text: &str| !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        let (name, version) = value.as_str()?.split_once('/')?;
        let (plural, group) = name.split_once('.')?;
        let is_valid = group.contains('.') && name.split('.').all(is_label) && is_label(version);
        is_valid.then(|| Self { plural: plural.into(), group: group.into(), version: version.into() })
    }
}

impl Chosen {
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
        ensure!(definition.spec.scope == "Namespaced", "cannot sync {name}: its objects have no namespace");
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
        let read = |text: &str| Chosen::read(&text.into()).map(|chosen| (chosen.definition(), chosen.version));
        assert_eq!(read("widgets.example.com/v1"), Some(("widgets.example.com".into(), "v1".into())));
        let wrong = ["widgets.example.com", "example.com/v1", "*.example.com/v1", "a..com/v1", "a.b.c/v1/status"];
        assert_eq!(wrong.map(read), [const { None }; 5]);
    }
}

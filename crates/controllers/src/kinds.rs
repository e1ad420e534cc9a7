//! Finds the resource behind a reference such as `{apiVersion, kind}`, and the informer behind a type.

use std::time::Duration;

use anyhow::Context as _;
use kube::core::ApiResource;
use kube_lookout::client::Discovery;
use kube_lookout::context::{Kind, Target};
use kube_lookout::{Informer, Manager, ResourceType};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// A kind that is not found may just have been installed.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// One that is found may have lost that version.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

pub(crate) struct Kinds {
    client: kube::Client,
    last: Mutex<Option<(Instant, Discovery)>>,
}

pub(crate) fn cached<K: Kind>(manager: &Manager) -> anyhow::Result<Informer<K>> {
    manager.informer().with_context(|| format!("the manager does not cache {}", ResourceType::of::<K>()))
}

impl Kinds {
    pub(crate) fn of(manager: &Manager) -> Self {
        Self { client: manager.client(), last: Mutex::default() }
    }

    /// At the version that the server prefers, since a reference may name one that has gone.
    pub(crate) async fn find(&self, api_version: &str, kind: &str) -> anyhow::Result<ResourceType> {
        let found = self.search(|api| api.group == group_of(api_version) && names_kind(kind, &api.kind)).await?;
        found.with_context(|| format!("the server has no kind {kind} in {api_version}"))
    }

    pub(crate) async fn find_plural(&self, group: &str, plural: &str) -> anyhow::Result<ResourceType> {
        self.search(|api| api.group == group && api.plural == plural).await?.context("the server has no such resource")
    }

    async fn search(&self, is_meant: impl Fn(&ApiResource) -> bool) -> anyhow::Result<Option<ResourceType>> {
        let search = |discovery: &Discovery| {
            discovery
                .resources()
                .iter()
                .map(|served| served.resource())
                .find(|resource| is_meant(resource.api()))
                .cloned()
        };
        let mut last = self.last.lock().await;
        let (age, mut found) =
            last.as_ref().map_or((Duration::MAX, None), |(time, known)| (time.elapsed(), search(known)));
        if age > if found.is_some() { TRUSTED_FOR } else { RETRY_AFTER } {
            let discovery = Discovery::fetch(&self.client).await.context("cannot get the server's resources")?;
            found = search(&last.insert((Instant::now(), discovery)).1);
        }
        Ok(found)
    }

    pub(crate) async fn target(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> anyhow::Result<Target<()>> {
        let resource = self.find(api_version, kind).await?;
        // Whoever may write in one namespace must not reach beyond it.
        anyhow::ensure!(resource.is_namespaced(), "{resource} have no namespace");
        Ok(Target::dynamic(resource, namespace, name))
    }
}

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// As client-go's REST mapper does, this takes a kind as it is spelt or all in lower case.
pub(crate) fn names_kind(written: &str, kind: &str) -> bool {
    written == kind || written.bytes().eq(kind.bytes().map(|letter| letter.to_ascii_lowercase()))
}

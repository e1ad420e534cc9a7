//! The CRDs of the chosen custom resources come up.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceConversion, CustomResourceDefinition as Definition,
};
use kube_lookout::Object;
use kube_lookout::events::Event;

use super::upward::copy_up;
use crate::ProviderError;
use crate::syncer::chosen::Chosen;
use crate::syncer::{Audience, Pair, SyncPlugin};

pub(super) struct Definitions(pub(super) Vec<Chosen>);

impl Definitions {
    fn named(&self, name: &str) -> Option<&Chosen> {
        self.0.iter().find(|chosen| chosen.definition() == name)
    }
}

impl SyncPlugin for Definitions {
    type Object = Definition;
    const ID: &'static str = "customresourcedefinition";
    const WATCHES_TENANTS: bool = false;

    fn audience(&self, shared: &Object<Definition>) -> Audience {
        self.named(shared.name()).map_or(Audience::Nobody, |_| Audience::Everyone)
    }

    /// A tenant's copy is never deleted, since its objects would go with it.
    async fn patrol(&self, _pair: &Pair<Definition>) -> Result<(), ProviderError> {
        Ok(())
    }

    /// A tenant cannot reach a conversion webhook, so the copy of a CRD that has one gets the chosen version alone.
    async fn upward(&self, pair: &Pair<Definition>) -> Result<(), ProviderError> {
        let shared = pair.note(pair.in_shared().get::<Definition>(pair.key()).await?);
        let Some((chosen, shared)) = self.named(pair.key().name()).zip(shared) else { return Ok(()) };
        let chosen = match chosen.version_in(&shared) {
            Ok(version) => &version.name,
            Err(flaw) => {
                pair.in_shared().recorder().record(&shared, Event::warning("NotSupported", flaw.to_string()));
                return Ok(());
            }
        };
        let has_webhook = shared.spec.conversion.as_ref().is_some_and(|it| it.strategy != "None");
        let mut wanted = Definition::clone(&shared);
        wanted.spec.versions.iter_mut().for_each(|version| version.storage = version.name == *chosen);
        wanted.spec.versions.retain(|version| version.storage || !has_webhook);
        wanted.spec.conversion = Some(CustomResourceConversion { strategy: "None".into(), webhook: None });
        // Its name stands for its UID, so that a CRD which is installed again updates the same copy.
        wanted.metadata.uid.clone_from(&shared.metadata.name);
        copy_up(pair, Some(wanted), |copy, wanted| copy.spec = wanted.spec.clone()).await
    }
}

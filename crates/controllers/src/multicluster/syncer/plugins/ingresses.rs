//! Ingresses go down, and their addresses come up.

use k8s_openapi::api::networking::v1::Ingress;

use crate::ProviderError;
use crate::syncer::{Pair, SyncPlugin};

pub(super) struct Ingresses;

impl SyncPlugin for Ingresses {
    type Object = Ingress;
    const ID: &'static str = "ingress";

    async fn downward(&self, pair: &Pair<Ingress>) -> Result<(), ProviderError> {
        let shape = |copy: &mut Ingress, original: &Ingress| {
            let mut spec = original.spec.clone().unwrap_or_default();
            // The shared cluster's admission gives its default class only to a new Ingress.
            spec.ingress_class_name = spec.ingress_class_name.or(copy.spec.take().and_then(|it| it.ingress_class_name));
            copy.spec = Some(spec);
        };
        pair.copy_down(shape).await
    }

    async fn upward(&self, pair: &Pair<Ingress>) -> Result<(), ProviderError> {
        if let Some((original, copy)) = pair.both().await? {
            pair.in_tenant().update(&original, |it| it.status = copy.status.clone()).status().await?;
        }
        Ok(())
    }
}

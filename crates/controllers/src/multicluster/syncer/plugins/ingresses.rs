//! Ingresses go down, and their addresses come up.

use k8s_openapi::api::networking::v1::{Ingress, IngressStatus};
use kube::ResourceExt;

use crate::ProviderError;
use crate::syncer::{Pair, SyncPlugin};

pub(super) struct Ingresses;

impl SyncPlugin for Ingresses {
    type Object = Ingress;
    const ID: &'static str = "ingress";

    async fn downward(&self, pair: &Pair<Ingress>) -> Result<(), ProviderError> {
        // Without such an annotation, the copy could publish a backend that was meant to be protected.
        if let Some(original) = pair.tenant_object().await?
            && let Some(key) =
                original.annotations().keys().find(|key| key.contains("ingress") && pair.tenant().is_opaque(key))
        {
            let note = format!("it is not served, since the annotation {key} may not go to the shared cluster");
            pair.warn(&original, "NotSupported", note);
            if let Some(copy) = pair.copy().await? {
                pair.in_shared().delete(&copy).await?;
            }
            return Ok(());
        }
        let shape = |copy: &mut Ingress, original: &Ingress| {
            let mut spec = original.spec.clone().unwrap_or_default();
            // The shared cluster's admission gives its default class only to a new Ingress.
            spec.ingress_class_name = spec.ingress_class_name.or(copy.spec.take().and_then(|it| it.ingress_class_name));
            copy.spec = Some(spec);
        };
        pair.copy_down(shape).await
    }

    async fn upward(&self, pair: &Pair<Ingress>) -> Result<(), ProviderError> {
        let Some(original) = pair.tenant_object().await? else { return Ok(()) };
        let balancer = pair.both().await?.and_then(|(_, copy)| copy.status.clone()?.load_balancer);
        let status = IngressStatus { load_balancer: Some(balancer.unwrap_or_default()) };
        pair.in_tenant().update(&original, |it| it.status = Some(status.clone())).status().await?;
        Ok(())
    }
}

//! The public PriorityClasses come up, and a tenant's pods may use them.

use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::ObjectMeta;
use kube_lookout::context::Error;
use kube_lookout::{Context, Object};

use super::upward::{copy_up, everyone_if_public, if_public, is_public, remove_stray};
use crate::ProviderError;
use crate::syncer::{Audience, Pair, SyncPlugin};

pub(super) struct PriorityClasses;

impl SyncPlugin for PriorityClasses {
    type Object = PriorityClass;
    const ID: &'static str = "priorityclass";

    fn audience(&self, shared: &Object<PriorityClass>) -> Audience {
        everyone_if_public(shared)
    }

    async fn patrol(&self, pair: &Pair<PriorityClass>) -> Result<(), ProviderError> {
        remove_stray(pair, |shared, _| async move { if_public(pair, &shared).await }).await
    }

    /// A copy is never the tenant's default, since the tenant may have one of its own.
    async fn upward(&self, pair: &Pair<PriorityClass>) -> Result<(), ProviderError> {
        let shape = |copy: &mut PriorityClass, wanted: &PriorityClass| {
            let metadata = ObjectMeta { annotations: None, ..copy.metadata.clone() };
            *copy = PriorityClass { metadata, global_default: None, ..wanted.clone() };
        };
        copy_up(pair, if_public(pair, pair.in_shared()).await?, shape).await
    }
}

/// Any other class would let a tenant preempt the pods of the rest.
pub(super) async fn is_offered(name: &str, shared: &Context<()>) -> Result<bool, Error> {
    Ok(shared.get::<PriorityClass>(name).await?.is_some_and(|class| is_public(&*class)))
}

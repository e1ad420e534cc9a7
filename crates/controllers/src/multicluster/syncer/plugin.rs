//! What it takes to sync one kind.

use kube_lookout::Object;
use kube_lookout::context::Kind;
use serde::Serialize;

use super::Pair;
use crate::ProviderError;

/// Syncs one kind between each tenant and the shared cluster.
///
/// For each object, a pass calls the three loops in turn. It runs when anything that they have read through the [`Pair`]
/// changes, on either side, and again in each patrol period. So each must be safe to repeat.
///
/// ```
/// # use k8s_openapi::api::core::v1::LimitRange;
/// use kube_lookout_controllers::syncer::{Pair, SyncPlugin};
/// use kube_lookout_controllers::{Config, ProviderError};
///
/// struct LimitRanges;
///
/// impl SyncPlugin for LimitRanges {
///     type Object = LimitRange;
///     const ID: &'static str = "limitrange";
///
///     async fn downward(&self, pair: &Pair<LimitRange>) -> Result<(), ProviderError> {
///         pair.copy_down(|copy, original| copy.spec = original.spec.clone()).await
///     }
/// }
///
/// let config = Config::default().sync_plugin(LimitRanges);
/// ```
pub trait SyncPlugin: Send + Sync + 'static {
    /// The kind, which has the same type on both sides. A write keeps any field that the type lacks.
    type Object: Kind + Serialize + Clone + Default;

    /// Names it in logs and metrics. Plugins are loaded in the order of these.
    const ID: &'static str;

    /// Whether the tenants' objects of this kind are cached, and each begins a pass.
    const WATCHES_TENANTS: bool = true;

    /// The name of a tenant's object in the shared cluster.
    fn shared_name(&self, name: &str) -> String {
        name.into()
    }

    /// Whose concern an object of the shared cluster is.
    fn audience(&self, _shared: &Object<Self::Object>) -> Audience {
        Audience::Original
    }

    /// Removes what should not be there. By default, that is a copy in the shared cluster whose original has gone.
    fn patrol(&self, pair: &Pair<Self::Object>) -> impl Future<Output = Result<(), ProviderError>> + Send {
        pair.remove_orphan()
    }

    /// Writes to the shared cluster what the tenant asks for.
    fn downward(&self, _pair: &Pair<Self::Object>) -> impl Future<Output = Result<(), ProviderError>> + Send {
        async { Ok(()) }
    }

    /// Writes to the tenant what the shared cluster reports.
    fn upward(&self, _pair: &Pair<Self::Object>) -> impl Future<Output = Result<(), ProviderError>> + Send {
        async { Ok(()) }
    }
}

/// Which tenants get a pass for an object of the shared cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Audience {
    /// If it is a copy, the tenant that has its original.
    Original,
    /// The tenant that has this namespace of the shared cluster.
    OwnerOf(String),
    /// All of them.
    Everyone,
    /// None of them.
    Nobody,
}

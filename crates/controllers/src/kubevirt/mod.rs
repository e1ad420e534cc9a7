//! Types and informers for `kubevirt.io/v1`.
//!
//! Each type names the fields that Lookout's controllers use, and keeps all the others in `rest`.

mod definitions;
mod informers;
pub(crate) mod preset;
pub(crate) mod replica_set;
mod types;
pub(crate) mod vm;
pub(crate) mod vmi;

use std::fmt::Debug;
use std::hash::Hash;
use std::time::Duration;

use kube_lookout::controller::{ReconcileError, Trigger};
use kube_lookout::{Controller, Manager};

pub use self::informers::KubeVirtInformers;
pub use self::types::*;
use crate::config::Settings;
use crate::setting::Key;

pub(crate) const GROUP: &str = "kubevirt.io";
/// The pods that have this label, with any value, are the only ones that matter here.
pub(crate) const POD_LABEL: &str = "kubevirt.io";
const RESYNC: Key<Duration> =
    Key::new("resyncPeriod", "12h", "Each object is looked at again after once to twice this long");

fn add<T, S, E: ReconcileError, K: Hash + Eq + Clone + Debug + Send + Sync + 'static>(
    controller: Controller<T, S, E, K>,
    manager: &Manager,
    settings: Settings<'_>,
) -> anyhow::Result<()> {
    let period = settings.get(&RESYNC)?;
    manager.add(settings.tune(controller.trigger(Trigger::every(period..period * 2)))?);
    Ok(())
}

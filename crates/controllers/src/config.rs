//! The values that a user has given to settings.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::Hash;

use kube_lookout::controller::ReconcileError;
use kube_lookout::{Backoff, Controller};
use serde::Serialize;
use serde_json::Value;

use crate::Registration;
use crate::setting::{FIRST_RETRY, FromConfig, Key, LONGEST_RETRY, SYNC_TIMEOUT, TIMEOUT, WORKERS};

type Values = BTreeMap<&'static str, Value>;

/// Checked settings, by controller. The default leaves every setting at its own.
///
/// ```
/// # use kube_lookout_controllers::Config;
/// let config = Config::try_from(serde_json::json!({"replicaset": {"workers": 20}}))?;
/// # Ok::<(), kube_lookout_controllers::ConfigError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Config(BTreeMap<&'static str, Values>);

/// An unknown key or a bad value. It names the key, and never quotes the value.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// The part of one controller.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    controller: &'a Registration,
    values: Option<&'a Values>,
}

impl Config {
    pub(crate) fn of<'a>(&'a self, controller: &'a Registration) -> Settings<'a> {
        Settings { controller, values: self.0.get(controller.name) }
    }
}

/// One key for each controller, whether or not that is selected. A null stands for the default.
impl TryFrom<Value> for Config {
    type Error = ConfigError;

    fn try_from(config: Value) -> Result<Self, ConfigError> {
        let parts =
            members(config, "the config must map names of controllers to their settings")?.map(|(name, part)| {
                let controller = Registration::named(&name).map_err(|error| ConfigError(error.to_string()))?;
                Ok((controller.name, check(controller, part)?))
            });
        parts.collect::<Result<_, _>>().map(Self)
    }
}

fn check(controller: &Registration, part: Value) -> Result<Values, ConfigError> {
    let mut values = Values::new();
    for (name, value) in members(part, &format!("{} must map names of settings to their values", controller.name))? {
        let Some(setting) = controller.settings().find(|setting| setting.name == name) else {
            let names: Vec<_> = controller.settings().map(|setting| setting.name).collect();
            return Err(ConfigError(format!(
                "{} has no setting {name:?}; it has {}",
                controller.name,
                names.join(", ")
            )));
        };
        match value {
            Value::Null => {}
            value if (setting.accepts)(&value) => _ = values.insert(setting.name, value),
            _ => return Err(ConfigError(format!("{}.{name} must be {}", controller.name, setting.expected))),
        }
    }
    Ok(values)
}

fn members(map: Value, otherwise: &str) -> Result<impl Iterator<Item = (String, Value)> + use<>, ConfigError> {
    match map {
        Value::Object(members) => Ok(members.into_iter()),
        Value::Null => Ok(serde_json::Map::new().into_iter()),
        _ => Err(ConfigError(otherwise.into())),
    }
}

impl Settings<'_> {
    pub(crate) fn get<T: FromConfig>(self, key: &Key<T>) -> anyhow::Result<T> {
        // A controller may declare a shared setting with a default of its own.
        let declared = self.controller.settings().find(|setting| setting.name == key.setting.name);
        let value = self.given(key).or_else(|| T::read(&declared?.default?.into()));
        value.ok_or_else(|| anyhow::anyhow!("its setting {} is required", key.setting.name))
    }

    /// Applies the settings [of a queue](crate::setting::OF_A_QUEUE).
    pub(crate) fn tune<T, S, E: ReconcileError, K: Hash + Eq + Clone + Debug + Send + Sync + 'static>(
        self,
        controller: Controller<T, S, E, K>,
    ) -> anyhow::Result<Controller<T, S, E, K>> {
        let backoff = Backoff::new(self.get(&FIRST_RETRY)?, self.get(&LONGEST_RETRY)?);
        let controller = controller.workers(self.get(&WORKERS)?).timeout(self.get(&TIMEOUT)?).limiter(backoff);
        // Left alone, the runtime gives up sooner on a refusal.
        Ok(self.given(&SYNC_TIMEOUT).into_iter().fold(controller, Controller::sync_timeout))
    }

    fn given<T: FromConfig>(self, key: &Key<T>) -> Option<T> {
        T::read(self.values?.get(key.setting.name)?)
    }
}

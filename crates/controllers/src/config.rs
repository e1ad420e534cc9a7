//! The values that a user has given to settings.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs::File;
use std::hash::Hash;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use kube_lookout::controller::ReconcileError;
use kube_lookout::fleet::Fleet;
use kube_lookout::{Backoff, Controller};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::volumes::Provisioners;
use crate::multicluster::syncer::{Installer, SyncPlugin, installer};
use crate::setting::{FIRST_RETRY, FromConfig, Key, LONGEST_RETRY, SYNC_TIMEOUT, TIMEOUT, WORKERS};
use crate::{CONTROLLERS, LoadBalancerProvider, Provisioner, Registration, RouteProvider, Selection};

const LARGEST_FILE: u64 = 1 << 20;

type Values = BTreeMap<&'static str, Value>;

/// Checked settings, by controller. The default leaves every setting at its own.
///
/// ```
/// # use kube_lookout_controllers::Config;
/// let config = Config::try_from(serde_json::json!({"replicaset": {"workers": 20}}))?;
/// # Ok::<(), kube_lookout_controllers::ConfigError>(())
/// ```
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Config {
    values: BTreeMap<&'static str, Values>,
    #[serde(skip)]
    parts: Parts,
}

/// What only a program can give.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    pub(crate) root_ca: Option<String>,
    pub(crate) provisioners: Provisioners,
    pub(crate) load_balancers: Option<Arc<dyn LoadBalancerProvider>>,
    pub(crate) routes: Option<Arc<dyn RouteProvider>>,
    pub(crate) sync_plugins: BTreeMap<&'static str, Installer>,
    folder: PathBuf,
}

/// An unknown key or a bad value. It names the key, and never quotes the value.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// The part of one controller.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    controller: &'a Registration,
    values: Option<&'a Values>,
    parts: &'a Parts,
    company: &'a Company<'a>,
}

/// What the controllers that are added to one manager know of each other.
pub(crate) struct Company<'a> {
    pub(crate) selection: &'a Selection,
    pub(crate) members: OnceCell<Fleet>,
}

impl Config {
    /// Gives one setting a value, in place of any that it has.
    pub fn set(mut self, controller: &str, setting: &str, value: impl Into<Value>) -> Result<Self, ConfigError> {
        for (controller, values) in Self::try_from(json!({controller: {setting: value.into()}}))?.values {
            self.values.entry(controller).or_default().extend(values);
        }
        Ok(self)
    }

    /// Takes the relative paths among the settings to begin at this folder, and not at the working one.
    #[must_use]
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.parts.folder = folder.into();
        self
    }

    /// The certificates, in PEM form, that `serviceaccount` publishes unless it has a `rootCaFile`.
    /// [`Connect::root_ca`](kube_lookout::client::Connect::root_ca) gives those of a kubeconfig.
    #[must_use]
    pub fn root_ca(mut self, pem: impl Into<String>) -> Self {
        self.parts.root_ca = Some(pem.into());
        self
    }

    /// Has `volume-binder` serve the StorageClasses whose `provisioner` is this name, such as `example.com/nfs`.
    #[must_use]
    pub fn provisioner(mut self, name: impl Into<String>, provisioner: impl Provisioner) -> Self {
        self.parts.provisioners.insert(name.into(), Arc::new(provisioner));
        self
    }

    /// Has `service-lb` use this in place of its TCP proxy. It then needs no `addressPool`.
    #[must_use]
    pub fn load_balancers(mut self, provider: impl LoadBalancerProvider) -> Self {
        self.parts.load_balancers = Some(Arc::new(provider));
        self
    }

    /// Has `route` use this in place of the machine's routing table.
    #[must_use]
    pub fn routes(mut self, provider: impl RouteProvider) -> Self {
        self.parts.routes = Some(Arc::new(provider));
        self
    }

    /// Has `tenant-syncer` sync one more kind. It replaces any plugin that has its [ID](SyncPlugin::ID).
    #[must_use]
    pub fn sync_plugin<P: SyncPlugin>(mut self, plugin: P) -> Self {
        self.parts.sync_plugins.extend([installer(plugin)]);
        self
    }

    /// Drops the settings of every other controller.
    #[must_use]
    pub fn only(mut self, controllers: &Selection) -> Self {
        self.values.retain(|name, _| controllers.includes(name));
        self
    }

    /// The value that a setting has been given, as it was written.
    pub fn get(&self, controller: &str, setting: &str) -> Option<&Value> {
        self.values.get(controller)?.get(setting)
    }

    /// The files that the settings name for reading: the controller, the setting and the path.
    #[doc(hidden)]
    pub fn input_files(&self) -> Vec<(&'static str, &'static str, PathBuf)> {
        let settings =
            CONTROLLERS.iter().flat_map(|controller| controller.settings().map(|setting| (controller.name, setting)));
        let given = settings.filter(|(_, setting)| setting.is_input_file).filter_map(|(controller, setting)| {
            Some((controller, setting.name, self.parts.folder.join(self.get(controller, setting.name)?.as_str()?)))
        });
        given.collect()
    }

    pub(crate) fn of<'a>(&'a self, controller: &'a Registration, company: &'a Company<'a>) -> Settings<'a> {
        Settings { controller, values: self.values.get(controller.name), parts: &self.parts, company }
    }
}

/// It compares the settings alone.
impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.values.fmt(f)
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
        parts.collect::<Result<_, _>>().map(|values| Self { values, parts: Parts::default() })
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

/// Reads a small file that a setting names, without any byte order mark.
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    let (mut bytes, reading) = (Vec::new(), || format!("cannot read {}", path.display()));
    File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)).with_context(reading)?;
    anyhow::ensure!(bytes.len() as u64 <= LARGEST_FILE, "{} is larger than 1 MiB", path.display());
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

impl<'a> Settings<'a> {
    pub(crate) fn parts(self) -> &'a Parts {
        self.parts
    }

    pub(crate) fn runs(self, controller: &str) -> bool {
        self.company.selection.includes(controller)
    }

    /// The one fleet of ClusterProfiles, however many controllers ask.
    pub(crate) fn members(self, make: impl FnOnce() -> Fleet) -> Fleet {
        self.company.members.get_or_init(make).clone()
    }

    pub(crate) fn locate(self, path: impl AsRef<Path>) -> PathBuf {
        self.parts.folder.join(path)
    }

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
        let controller = self.get(&WORKERS).into_iter().fold(controller, Controller::workers);
        let controller = controller.timeout(self.get(&TIMEOUT)?).limiter(backoff);
        // A status may have a field that an older server lacks.
        let controller = controller.dropping_unknown_fields();
        // Left alone, the runtime gives up sooner on a refusal.
        Ok(self.given(&SYNC_TIMEOUT).into_iter().fold(controller, Controller::sync_timeout))
    }

    pub(crate) fn given<T: FromConfig>(self, key: &Key<T>) -> Option<T> {
        T::read(self.values?.get(key.setting.name)?)
    }
}

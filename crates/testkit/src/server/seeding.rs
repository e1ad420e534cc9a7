//! What a fixture needs of its server: objects that are stored as they are given, and kinds that have no definition.

use serde_json::Value;

use super::json::Json;
use super::request::RequestInfo;
use super::resource::Resource;
use super::state::State;

impl State {
    /// The kind is taken from the body, or else from an object that is stored.
    pub(super) fn undeclared_resource(&self, info: &RequestInfo, body: &[u8]) -> Resource {
        let api_version = format!("{}/{}", info.group, info.version);
        let sent: Value = serde_json::from_slice(body).unwrap_or_default();
        let example = self.store.values(&info.group, &info.plural, "").next().unwrap_or(&sent);
        let is_namespaced = !info.namespace.is_empty();
        Resource::undeclared(api_version.trim_start_matches('/'), example["kind"].text(), &info.plural, is_namespaced)
    }
}

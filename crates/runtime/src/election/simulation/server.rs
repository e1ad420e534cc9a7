//! The Leases of one namespace, in memory, with the API server's preconditions.

use std::collections::BTreeMap;

use http::Method;
use serde_json::{Value, json};

const COLLECTION: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

#[derive(Default)]
pub(super) struct Server {
    /// By name.
    pub(super) leases: BTreeMap<String, Value>,
    resource_version: u64,
}

pub(super) struct Reply {
    pub(super) code: u16,
    pub(super) body: Value,
}

impl Reply {
    pub(super) fn failure(code: u16, reason: &str) -> Self {
        Self {
            code,
            body: json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}),
        }
    }

    fn success(body: Value) -> Self {
        Self { code: 200, body }
    }
}

impl Server {
    pub(super) fn holder(&self, lease: &str) -> Option<&str> {
        self.leases.get(lease)?["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
    }

    pub(super) fn handle(&mut self, method: &Method, path: &str, body: Value) -> Reply {
        let name = path.strip_prefix(COLLECTION).expect("only Leases are served").strip_prefix('/');
        let Some(name) = name else {
            return match *method {
                Method::GET => Reply::success(json!({"metadata": {}, "items": Vec::from_iter(self.leases.values())})),
                Method::POST => self.create(body),
                _ => panic!("{method} of all Leases is not served"),
            };
        };
        let Some(stored) = self.leases.get(name) else { return Reply::failure(404, "NotFound") };
        let is_stale = |version: &Value| !version.is_null() && *version != stored["metadata"]["resourceVersion"];
        match *method {
            Method::GET => Reply::success(stored.clone()),
            Method::PUT if is_stale(&body["metadata"]["resourceVersion"]) => Reply::failure(409, "Conflict"),
            Method::PUT => self.store(name, body),
            Method::DELETE if is_stale(&body["preconditions"]["resourceVersion"]) => Reply::failure(409, "Conflict"),
            Method::DELETE => {
                self.leases.remove(name);
                Reply::success(json!({"kind": "Status", "metadata": {}, "status": "Success"}))
            }
            _ => panic!("{method} of a Lease is not served"),
        }
    }

    fn create(&mut self, lease: Value) -> Reply {
        let name = lease["metadata"]["name"].as_str().expect("a Lease has a name").to_owned();
        if self.leases.contains_key(&name) { Reply::failure(409, "AlreadyExists") } else { self.store(&name, lease) }
    }

    fn store(&mut self, name: &str, mut lease: Value) -> Reply {
        self.resource_version += 1;
        lease["metadata"]["resourceVersion"] = json!(self.resource_version.to_string());
        self.leases.insert(name.into(), lease.clone());
        Reply::success(lease)
    }
}

//! What each user has asked for, and what its Roles allow.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule, Role};
use serde::Deserialize;
use serde_json::Value;

use super::call::Call;
use super::failure::{Failure, Result, qualified};
use super::json::Json;

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

/// One sort of request, in the terms of an RBAC rule.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Access {
    /// Such as `list`. An apply is a `patch`, and also a `create` if the object did not exist.
    pub verb: String,
    /// Empty for the core group.
    pub group: String,
    /// The plural, with the subresource if there is one: `pods` or `pods/status`.
    pub resource: String,
    /// Empty for a request about the whole cluster.
    pub namespace: String,
}

/// The rules of a Role or a ClusterRole, for [`ApiServer::enforce`](super::ApiServer::enforce).
#[derive(Debug, Clone)]
pub struct Permissions {
    /// `None` if they hold everywhere.
    namespace: Option<String>,
    rules: Vec<PolicyRule>,
}

#[derive(Default)]
pub(super) struct Authorizer {
    /// A user who is not here may do anything.
    granted: BTreeMap<String, Vec<Permissions>>,
    recorded: BTreeMap<String, BTreeSet<Access>>,
}

/// Such as `list deployments.apps in default`.
impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (plural, subresource) = self.resource.split_at(self.resource.find('/').unwrap_or(self.resource.len()));
        write!(f, "{} {}{subresource}", self.verb, qualified(plural, &self.group))?;
        if self.namespace.is_empty() { Ok(()) } else { write!(f, " in {}", self.namespace) }
    }
}

impl Permissions {
    /// Limits them to one namespace, as a RoleBinding does to a ClusterRole.
    #[must_use]
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    fn allow(&self, access: &Access, name: &str) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
        let of_any_resource = access.resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
        let allows = |rule: &PolicyRule| {
            let resources = rule.resources.as_deref().unwrap_or_default();
            let names = rule.resource_names.as_deref().unwrap_or_default();
            has(&rule.verbs, &access.verb)
                && has(rule.api_groups.as_deref().unwrap_or_default(), &access.group)
                && (has(resources, &access.resource) || of_any_resource.as_ref().is_some_and(|it| has(resources, it)))
                && (names.is_empty() || names.iter().any(|allowed| allowed == name))
        };
        self.namespace.as_ref().is_none_or(|namespace| *namespace == access.namespace) && self.rules.iter().any(allows)
    }
}

/// They hold in the Role's namespace, or in `default` if it names none.
impl From<Role> for Permissions {
    fn from(role: Role) -> Self {
        let namespace = role.metadata.namespace.unwrap_or_else(|| "default".into());
        Self { namespace: Some(namespace), rules: role.rules.unwrap_or_default() }
    }
}

/// They hold everywhere.
impl From<ClusterRole> for Permissions {
    fn from(role: ClusterRole) -> Self {
        Self { namespace: None, rules: role.rules.unwrap_or_default() }
    }
}

impl Authorizer {
    pub(super) fn fork(&self) -> Self {
        Self { granted: self.granted.clone(), recorded: BTreeMap::new() }
    }

    pub(super) fn grant(&mut self, user: &str, permissions: Permissions) {
        self.granted.entry(user.into()).or_default().push(permissions);
    }

    pub(super) fn accesses(&self, user: &str) -> BTreeSet<Access> {
        self.recorded.get(user).cloned().unwrap_or_default()
    }

    fn allows(&self, user: &str, access: &Access, name: &str) -> bool {
        self.granted.get(user).is_none_or(|granted| granted.iter().any(|it| it.allow(access, name)))
    }

    /// Records a request, and refuses it if the user's Roles do not allow it.
    pub(super) fn authorize(&mut self, user: &str, access: Access, name: &str) -> Result<()> {
        let result = if self.allows(user, &access, name) { Ok(()) } else { Err(denial(user, &access, name)) };
        self.recorded.entry(user.into()).or_default().insert(access);
        result
    }

    /// The first thing that `rules` grant in a namespace and that the user may not do there.
    fn first_not_held(&self, user: &str, rules: &[PolicyRule], namespace: &str) -> Option<Access> {
        let any_name = [String::new()];
        for rule in rules {
            let names = rule.resource_names.as_deref().filter(|names| !names.is_empty()).unwrap_or(&any_name);
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    let mut granted = rule.verbs.iter().map(|verb| Access {
                        verb: verb.clone(),
                        group: group.clone(),
                        resource: resource.clone(),
                        namespace: namespace.into(),
                    });
                    let missing = granted.find(|access| !names.iter().all(|name| self.allows(user, access, name)));
                    if missing.is_some() {
                        return missing;
                    }
                }
            }
        }
        None
    }
}

impl Call<'_> {
    /// A user who writes a Role or a binding must hold all that it grants, or the verb `escalate` or `bind`.
    pub(super) fn refuse_escalation(&self, object: &Value) -> Result<()> {
        let state = self.server.state();
        let name = object["metadata"]["name"].text();
        let namespace = self.info.namespace.as_str();
        let (verb, plural, role_name) = match object["roleRef"]["kind"].as_str() {
            Some("Role") => ("bind", "roles", object["roleRef"]["name"].text()),
            Some(_) => ("bind", "clusterroles", object["roleRef"]["name"].text()),
            None => ("escalate", self.resource.plural.as_str(), name),
        };
        let exemption =
            Access { verb: verb.into(), group: RBAC.into(), resource: plural.into(), namespace: namespace.into() };
        if state.authorizer.allows(self.user, &exemption, role_name) {
            return Ok(());
        }
        let role = match verb {
            "bind" => state.store.find(RBAC, plural, if plural == "roles" { namespace } else { "" }, role_name),
            _ => Some(object),
        };
        let role = role.ok_or_else(|| Failure::not_found(RBAC, plural, role_name))?;
        let rules = Vec::<PolicyRule>::deserialize(&role["rules"]).unwrap_or_default();
        match state.authorizer.first_not_held(self.user, &rules, namespace) {
            Some(access) => Err(self.resource.forbidden(
                name,
                format_args!(
                    "user {:?} is attempting to grant RBAC permissions not currently held: {access}",
                    self.user
                ),
            )),
            None => Ok(()),
        }
    }
}

fn denial(user: &str, Access { verb, group, resource, namespace }: &Access, name: &str) -> Failure {
    let scope = match namespace.as_str() {
        "" => "at the cluster scope".into(),
        _ => format!("in the namespace {namespace:?}"),
    };
    let cause = format!("User {user:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}");
    Failure::forbidden(group, resource.split('/').next().unwrap_or_default(), name, cause)
}

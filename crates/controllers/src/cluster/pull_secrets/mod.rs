//! Gives each ServiceAccount a Secret with which its pods can pull from registries that accept its token.
//!
//! The name of a pair of Secrets is written on the account before either is made, so no crash or late cache makes two.

mod pair;
mod strays;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{LocalObjectReference, ObjectReference, Secret, ServiceAccount};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Patch};
use kube_lookout::{Action, Controller, Manager, Query, clock};
use serde_json::json;

pub(super) use self::pair::{ACCOUNT_NAME, ACCOUNT_UID, MARK};
use self::pair::{Pair, RESERVATION};
use crate::config::Settings;
use crate::number::time_left;
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{FromConfig, Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "pull-secrets",
    group: "cluster",
    summary: "Gives each ServiceAccount a Secret for pulling images",
    permissions: &[
        may(&["get", "list", "watch", "patch"], "", "serviceaccounts"),
        may(&["create"], "", "serviceaccounts/token"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "secrets"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[REGISTRIES.setting, LIFETIME.setting], OF_A_QUEUE],
    ..Registration::of(add_to)
};

const REGISTRIES: Key<Vec<Registry>> = Key::required("registries", "The registries that the Secrets are for");
const LIFETIME: Key<Duration> =
    Key::new("tokenLifetime", "24h", "How long a token lasts, from 10m up; it is renewed after 60% of that");
const SHORTEST_LIFETIME: Duration = Duration::from_secs(600);
const RENEW_AT: &str = "lookout/renew-at";

struct Registry(String);

struct State {
    registries: Vec<String>,
    lifetime: Duration,
}

type Context = kube_lookout::Context<ServiceAccount, State>;

impl FromConfig for Registry {
    const EXPECTED: &'static str = "an address such as registry.example:5000";
    const EXPECTED_LIST: &'static str = "a list of addresses such as registry.example:5000, with at least one";

    fn read(value: &serde_json::Value) -> Option<Self> {
        String::read(value)
            .filter(|text| text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/[]*".contains(c)))
            .map(Self)
    }
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let registries = settings.get(&REGISTRIES)?.into_iter().map(|registry| registry.0).collect();
    let state = State { registries, lifetime: settings.get(&LIFETIME)? };
    anyhow::ensure!(state.lifetime >= SHORTEST_LIFETIME, "its tokenLifetime must be at least 10m");
    let controller = Controller::with_state(REGISTRATION.name, state, reconcile);
    manager.add(settings.tune(controller.sharded().reads::<PartialObjectMeta<Secret>>())?);
    manager.add(settings.tune(strays::controller())?);
    Ok(())
}

async fn reconcile(account: Arc<ServiceAccount>, cx: Context) -> anyhow::Result<Action> {
    let Some(pair) = Pair::reserved_by(&account) else { return reserve(&account, &cx).await };
    let (token, pull) = (read(&pair.token, &cx).await?, read(&pair.pull, &cx).await?);
    let is_foreign = [&token, &pull].into_iter().flatten().any(|secret| !pair::is_of(&secret.metadata, &account));
    let was_whole = pair::references(&account).any(|name| name == pair.pull);
    if is_foreign || token.is_none() && pull.is_some() || was_whole && pull.is_none() {
        // What is left of the pair is a stray from here on.
        let mut account = ServiceAccount::clone(&account);
        account.secrets.iter_mut().for_each(|all| all.retain(|it| it.name.as_ref() != Some(&pair.pull)));
        account.image_pull_secrets.iter_mut().for_each(|all| all.retain(|it| it.name != pair.pull));
        return write(&account, None, &cx).await;
    }
    // A Secret for an account that has gone would be deleted at once.
    if token.is_none()
        && cx.fetch(&account).await?.is_none_or(|live| live.resource_version() != cx.object().resource_version())
    {
        return Ok(Action::done());
    }
    let token = match token {
        Some(token) => Some(token),
        None => unless_terminating(cx.create(pair.token_secret(&account)).await)?,
    };
    let Some(token) = token else { return Ok(Action::done()) };
    let Some(token) = unless_terminating(renewed(token, &cx).await)? else { return Ok(Action::done()) };

    let wanted = pair.pull_secret(&account, &token, &cx.state().registries);
    match pull {
        Some(pull) if pull.data == wanted.data => {}
        Some(pull) => {
            _ = cx.patch(&pull, Patch::Json(json!([{"op": "add", "path": "/data", "value": wanted.data}]))).await?
        }
        None if unless_terminating(cx.create(wanted).await)?.is_none() => return Ok(Action::done()),
        None => {}
    }
    refer_to(&pair.pull, &account, Some(&pair.pull), &cx).await?;
    Ok(Action::soonest([renewal(&token).map(|time| time_left(Duration::ZERO, time, clock::now()).unwrap_or_default())]))
}

/// An account that already names a pull Secret of the usual form keeps to that one.
async fn reserve(account: &ServiceAccount, cx: &Context) -> anyhow::Result<Action> {
    let prefix = Pair::prefix(account);
    let Some(named) = pair::references(account).find(|name| name.starts_with(&prefix)) else {
        let pair = surviving(account, cx).await?.unwrap_or_else(|| Pair::new(account));
        return write(account, Some(&pair.pull), cx).await;
    };
    let is_ours = read(named, cx).await?.is_some_and(|secret| pair::is_of(&secret.metadata, account));
    refer_to(named, account, is_ours.then_some(named), cx).await?;
    Ok(if is_ours { Action::requeue_after(Duration::ZERO) } else { Action::done() })
}

/// An account that is replaced in place forgets its pair, which its pods still name.
async fn surviving(account: &ServiceAccount, cx: &Context) -> anyhow::Result<Option<Pair>> {
    let marked =
        Query::namespace(cx.object().namespace()).labels(format!("{}={}", pair::MARK.0, pair::MARK.1).parse()?);
    let mut names = Vec::new();
    for secret in cx.live().list::<PartialObjectMeta<Secret>>(&marked).await? {
        names.extend(pair::is_of(&secret.decode()?.metadata, account).then(|| secret.name().to_owned()));
    }
    Ok(names.iter().filter_map(|name| Pair::of(account, name)).find(|pair| names.contains(&pair.token)))
}

/// Only metadata is cached, to tell of changes. So no token is kept in memory, and an absence is the server's word.
async fn read(name: &str, cx: &Context) -> Result<Option<Arc<Secret>>, Error> {
    cx.get::<PartialObjectMeta<Secret>>(name).await?;
    cx.live().get(name).await
}

/// The token is bound to its Secret, whose deletion so revokes it. One that someone else has put there is kept.
async fn renewed(secret: Arc<Secret>, cx: &Context) -> Result<Arc<Secret>, Error> {
    let now = clock::now();
    if !pair::token_in(&secret).is_empty() && renewal(&secret).is_none_or(|time| time > now) {
        return Ok(secret);
    }
    let bound_to = json!({"apiVersion": "v1", "kind": "Secret", "name": secret.name_any(), "uid": secret.uid()});
    let spec = json!({"expirationSeconds": cx.state().lifetime.as_secs(), "boundObjectRef": bound_to});
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
    let reply = cx.create_subresource(&cx.object(), "token", request).await?;
    // The server may have shortened it.
    let granted = reply["spec"]["expirationSeconds"].as_u64().map_or(SHORTEST_LIFETIME, Duration::from_secs);
    let token = ByteString(reply["status"]["token"].as_str().unwrap_or_default().into());
    let annotations = json!({RENEW_AT: (now + granted.min(cx.state().lifetime).mul_f64(0.6)).to_string()});
    cx.patch(&secret, Patch::Merge(json!({"metadata": {"annotations": annotations}, "data": {"token": token}})))
        .if_unchanged()
        .await
}

fn renewal(secret: &Secret) -> Option<Timestamp> {
    secret.annotations().get(RENEW_AT).map(|text| text.parse().unwrap_or_default())
}

async fn refer_to(name: &str, stored: &ServiceAccount, reserved: Option<&str>, cx: &Context) -> anyhow::Result<()> {
    let mut account = stored.clone();
    let (mounted, pulled) =
        (account.secrets.get_or_insert_default(), account.image_pull_secrets.get_or_insert_default());
    if mounted.iter().all(|it| it.name.as_deref() != Some(name)) {
        mounted.push(ObjectReference { name: Some(name.into()), ..ObjectReference::default() });
    }
    if pulled.iter().all(|it| it.name != name) {
        pulled.push(LocalObjectReference { name: name.into() });
    }
    if account != *stored || stored.annotations().get(RESERVATION).map(|it| &**it) != reserved {
        _ = write(&account, reserved, cx).await?;
    }
    Ok(())
}

/// Fails if the account has changed since it was read.
async fn write(account: &ServiceAccount, reserved: Option<&str>, cx: &Context) -> anyhow::Result<Action> {
    let metadata = json!({"annotations": {RESERVATION: reserved}});
    let patch =
        json!({"metadata": metadata, "secrets": account.secrets, "imagePullSecrets": account.image_pull_secrets});
    cx.patch(account, Patch::Merge(patch)).if_unchanged().await?;
    Ok(Action::requeue_after(Duration::ZERO))
}

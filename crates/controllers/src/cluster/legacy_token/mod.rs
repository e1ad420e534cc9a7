//! Fills each Secret of the type `kubernetes.io/service-account-token`, and deletes those whose account has gone.

mod signer;

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Patch, Target};
use kube_lookout::controller::Trigger;
use kube_lookout::{Action, Controller, Manager, Object, ObjectKey};
use serde_json::json;

use self::signer::Signer;
use super::pull_secrets::{ACCOUNT_NAME, ACCOUNT_UID, MARK};
use super::root_ca;
use crate::config::{Settings, read_text};
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "serviceaccount-token",
    group: "cluster",
    summary: "Fills the Secrets that ask for a ServiceAccount's token",
    upstream: &["serviceaccount-token-controller"],
    permissions: &[
        may(&["get", "list", "watch", "patch"], "", "serviceaccounts"),
        may(&["get", "list", "watch", "patch", "delete"], "", "secrets"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[KEY_FILE.setting, ROOT_CA.setting], OF_A_QUEUE],
    ..Registration::of(add_to)
};

const KEY_FILE: Key<PathBuf> =
    Key::required("privateKeyFile", "A key whose public half is in the server's --service-account-key-file");
const ROOT_CA: Key<PathBuf> = Key::optional("rootCaFile", "The certificates for ca.crt, in place of the kubeconfig's");
const TYPE: &str = "kubernetes.io/service-account-token";

struct State {
    signer: Signer,
    root_ca: Option<String>,
    /// Whether `root_ca` replaces one that a Secret has. A kubeconfig's may be that of a proxy.
    replaces_root_ca: bool,
}

/// A Secret, and the account that it names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Token {
    secret: ObjectKey,
    account: String,
}

type Context = kube_lookout::Context<(), State>;
type Metadata = PartialObjectMeta<Secret>;
type Account = PartialObjectMeta<ServiceAccount>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let given = settings.given(&ROOT_CA).map(|path| read_text(&settings.locate(path))).transpose()?;
    let replaces_root_ca = given.is_some();
    let root_ca = given.or_else(|| settings.parts().root_ca.clone());
    root_ca.iter().try_for_each(|pem| root_ca::check(pem))?;
    let signer = Signer::read(&settings.locate(settings.get(&KEY_FILE)?))?;
    // `pull-secrets` gives its own Secrets tokens that expire.
    let token = |secret: &Object<Metadata>| {
        let account = secret.view::<Metadata>().ok()?.annotations_mut().remove(ACCOUNT_NAME)?;
        (secret.labels().get(MARK.0) != Some(MARK.1)).then(|| Token { secret: secret.key(), account })
    };
    let controller = Controller::keyed(REGISTRATION.name, State { signer, root_ca, replaces_root_ca }, reconcile);
    let controller = controller.sharded_by(|token: &Token| token.secret.namespace()).reads::<Account>();
    manager.add(settings.tune(controller.trigger(Trigger::mapped(token).within_namespace()))?);
    Ok(())
}

/// Only metadata is cached, so no token is kept in memory.
async fn reconcile(Token { secret: key, account: name }: Token, cx: Context) -> anyhow::Result<Action> {
    let Some(secret) = cx.live().get::<Secret>(&key).await? else {
        return Ok(forget_secret(&key, &name, &cx).await.map(|()| Action::forget())?);
    };
    if secret.type_.as_deref() != Some(TYPE) || secret.annotations().get(ACCOUNT_NAME) != Some(&name) {
        return Ok(Action::forget());
    }
    let wanted_uid = secret.annotations().get(ACCOUNT_UID).filter(|uid| !uid.is_empty());
    let mut uid = None;
    for reader in [cx.clone(), cx.live()] {
        if uid.is_none() {
            let account = reader.get::<Account>((key.namespace(), &name)).await?;
            uid = account.and_then(|it| it.uid()).filter(|uid| wanted_uid.is_none_or(|wanted| wanted == uid));
        }
    }
    let Some(uid) = uid else {
        return Ok(cx.delete(&secret).if_unchanged().await.map(|()| Action::forget())?);
    };

    let State { signer, root_ca, replaces_root_ca } = cx.state();
    let stored = |entry: &str| secret.data.as_ref().and_then(|data| data.get(entry)).map_or(&[][..], |value| &value.0);
    let mut data = BTreeMap::<_, String>::new();
    if stored("token").is_empty() {
        data.insert("token", signer.token(key.namespace(), key.name(), &name, &uid)?);
    }
    if stored("namespace").is_empty() {
        data.insert("namespace", key.namespace().into());
    }
    let is_due = |pem: &&String| stored("ca.crt").is_empty() || *replaces_root_ca && stored("ca.crt") != pem.as_bytes();
    data.extend(root_ca.as_ref().filter(is_due).map(|pem| ("ca.crt", pem.clone())));
    if !data.is_empty() {
        let data = BTreeMap::from_iter(data.into_iter().map(|(entry, text)| (entry, ByteString(text.into()))));
        let patch = json!({"metadata": {"annotations": {ACCOUNT_UID: uid}}, "data": data});
        cx.patch(&secret, Patch::Merge(patch)).if_unchanged().await?;
    }
    Ok(Action::done())
}

async fn forget_secret(secret: &ObjectKey, account: &str, cx: &Context) -> Result<(), Error> {
    let remove = |account: &mut ServiceAccount| {
        account.secrets.iter_mut().for_each(|all| all.retain(|it| it.name.as_deref() != Some(secret.name())));
    };
    match cx.untracked().update(Target::named(secret.namespace(), account), remove).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

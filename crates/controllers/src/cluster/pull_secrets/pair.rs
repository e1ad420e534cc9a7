//! The two Secrets of an account: one that holds its token, and one that presents it to registries.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

/// On an account. It names the pull Secret, from before that exists.
pub(super) const RESERVATION: &str = "lookout/pull-secret";
pub(in crate::cluster) const MARK: (&str, &str) = ("app.kubernetes.io/managed-by", "lookout-pull-secrets");
pub(in crate::cluster) const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
pub(in crate::cluster) const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
const TOKEN_NAME: &str = "openshift.io/token-secret.name";
const USER: &str = "serviceaccount";
const SUFFIX_LENGTH: usize = 5;
/// So that a name has at most 63 characters.
const LONGEST_STEM: usize = 47;

pub(super) struct Pair {
    pub(super) token: String,
    pub(super) pull: String,
}

impl Pair {
    pub(super) fn new(account: &ServiceAccount) -> Self {
        let suffix = std::iter::repeat_with(|| fastrand::choice(b"bcdfghjklmnpqrstvwxz2456789")).flatten();
        Self::with_suffix(account, &suffix.take(SUFFIX_LENGTH).map(|&letter| char::from(letter)).collect::<String>())
    }

    pub(super) fn reserved_by(account: &ServiceAccount) -> Option<Self> {
        Self::of(account, account.annotations().get(RESERVATION)?)
    }

    pub(super) fn of(account: &ServiceAccount, pull: &str) -> Option<Self> {
        let is_suffix = |text: &&str| {
            text.len() == SUFFIX_LENGTH && text.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        };
        Some(Self::with_suffix(account, pull.strip_prefix(&Self::prefix(account)).filter(is_suffix)?))
    }

    pub(super) fn prefix(account: &ServiceAccount) -> String {
        Self::with_suffix(account, "").pull
    }

    fn with_suffix(account: &ServiceAccount, suffix: &str) -> Self {
        let stem: String = account.name_any().chars().take(LONGEST_STEM).collect();
        let stem = stem.trim_end_matches('.');
        Self { token: format!("{stem}-token-{suffix}"), pull: format!("{stem}-dockercfg-{suffix}") }
    }

    pub(super) fn token_secret(&self, account: &ServiceAccount) -> Secret {
        let metadata = metadata(&self.token, account, account.owner_ref(&()));
        Secret { metadata, type_: Some("kubernetes.io/service-account-token".into()), ..Secret::default() }
    }

    pub(super) fn pull_secret(&self, account: &ServiceAccount, token: &Secret, registries: &[String]) -> Secret {
        let mut metadata = metadata(&self.pull, account, token.owner_ref(&()));
        metadata.annotations.get_or_insert_default().insert(TOKEN_NAME.into(), self.token.clone());
        let password = String::from_utf8_lossy(token_in(token));
        let auth = BASE64_STANDARD.encode(format!("{USER}:{password}"));
        let entry =
            json!({"username": USER, "password": password, "email": "serviceaccount@example.org", "auth": auth});
        let config = Value::from_iter(registries.iter().map(|registry| (registry.clone(), entry.clone())));
        let data = [(".dockercfg".into(), ByteString(config.to_string().into_bytes()))];
        Secret { metadata, type_: Some("kubernetes.io/dockercfg".into()), data: Some(data.into()), ..Secret::default() }
    }
}

fn metadata(name: &str, account: &ServiceAccount, owner: Option<OwnerReference>) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        namespace: account.namespace(),
        labels: Some([(MARK.0.into(), MARK.1.into())].into()),
        annotations: Some(
            [(ACCOUNT_NAME.into(), account.name_any()), (ACCOUNT_UID.into(), account.uid().unwrap_or_default())].into(),
        ),
        owner_references: Some(Vec::from_iter(owner)),
        ..ObjectMeta::default()
    }
}

/// Whether it was made here for this very account, and is not on its way out.
pub(super) fn is_of(secret: &ObjectMeta, account: &ServiceAccount) -> bool {
    secret.deletion_timestamp.is_none()
        && secret.labels.as_ref().and_then(|labels| labels.get(MARK.0)).is_some_and(|value| value == MARK.1)
        && secret.annotations.as_ref().and_then(|all| all.get(ACCOUNT_UID)) == account.metadata.uid.as_ref()
}

pub(super) fn references(account: &ServiceAccount) -> impl Iterator<Item = &str> {
    let pulled = account.image_pull_secrets.iter().flatten().map(|it| &*it.name);
    pulled.chain(account.secrets.iter().flatten().filter_map(|it| it.name.as_deref()))
}

pub(super) fn token_in(secret: &Secret) -> &[u8] {
    secret.data.as_ref().and_then(|data| data.get("token")).map_or(&[], |token| &token.0)
}

//! Turns a kubeconfig's user into a header and a client certificate, with kubectl's precedence.
//!
//! Everything here blocks: on files, on a credential plugin, or on an OIDC issuer.

mod issuer;
mod oidc;
mod plugin;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;

use self::oidc::Oidc;
use self::plugin::Plugin;
use super::kubeconfig::Target;
use super::tls::{Identity, Pem};

pub(super) struct Credentials {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) identity: Option<Identity>,
    /// When to ask the source again.
    pub(super) expiry: Option<Timestamp>,
}

pub(super) enum Source {
    /// The kubeconfig's own fields, and the files that they name.
    Fields,
    Plugin(Box<Plugin>),
    Oidc(Oidc),
}

impl Source {
    pub(super) fn of(target: &Target) -> Result<Self, String> {
        let user = &target.config.auth_info;
        let has_token = user.token.is_some() || user.token_file.is_some();
        let has_password = user.username.is_some() || user.password.is_some();
        let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
        match (&user.exec, &user.auth_provider) {
            _ if user.token.is_some() && has_password => Err("the user has both a token and a password".into()),
            (Some(_), Some(_)) => Err("the user has both exec and auth-provider".into()),
            _ if has_token || has_password => Ok(Self::Fields),
            (Some(exec), None) if !has_certificate => Ok(Self::Plugin(Box::new(Plugin::new(exec, &target.config)?))),
            (None, Some(provider)) if provider.name == "oidc" => {
                Ok(Self::Oidc(Oidc::new(provider.config.clone(), target.user_entry.clone())))
            }
            (None, Some(provider)) => {
                Err(format!("the auth-provider {:?} is not supported: use a credential plugin", provider.name))
            }
            _ => Ok(Self::Fields),
        }
    }

    pub(super) fn load(&self, user: &AuthInfo) -> Result<Credentials, String> {
        match self {
            Self::Fields => Ok(Credentials { authorization: header(user)?, identity: identity(user)?, expiry: None }),
            Self::Plugin(plugin) => plugin.run(),
            Self::Oidc(oidc) => {
                let identity = identity(user)?;
                let (token, expiry) = oidc.id_token()?;
                Ok(Credentials { authorization: Some(bearer(&token)?), identity, expiry: Some(expiry) })
            }
        }
    }
}

fn header(user: &AuthInfo) -> Result<Option<HeaderValue>, String> {
    let inline = user.token.as_ref().map(|token| token.expose_secret());
    match (user.token_file.as_deref().map(read_token), inline) {
        (Some(Ok(token)), _) => bearer(&token).map(Some),
        (_, Some(token)) => bearer(token).map(Some),
        (Some(Err(error)), None) => Err(error),
        (None, None) => {
            let password = user.password.as_ref().map_or("", |password| password.expose_secret());
            user.username.as_ref().map(|name| basic(name, password)).transpose()
        }
    }
}

fn read_token(path: &str) -> Result<String, String> {
    let token = std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    if token.trim().is_empty() { Err(format!("the token file {path} is empty")) } else { Ok(token.trim().into()) }
}

fn identity(user: &AuthInfo) -> Result<Option<Identity>, String> {
    let chain_data = user.client_certificate_data.as_deref();
    let Some(chain) = Pem::from_fields("client-certificate", chain_data, user.client_certificate.as_deref())? else {
        return Ok(None);
    };
    let key_data = user.client_key_data.as_ref().map(|data| data.expose_secret());
    let key = Pem::from_fields("client-key", key_data, user.client_key.as_deref())?;
    let key = key.ok_or("the user has a client certificate, but neither client-key nor client-key-data")?;
    Ok(Some(Identity::from_pem(&chain.read()?, &key.read()?)?))
}

fn bearer(token: &str) -> Result<HeaderValue, String> {
    sensitive(format!("Bearer {token}"))
}

fn basic(name: &str, password: &str) -> Result<HeaderValue, String> {
    sensitive(format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}"))))
}

fn sensitive(text: String) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text).map_err(|_| "the token has a character that no header may have")?;
    value.set_sensitive(true);
    Ok(value)
}

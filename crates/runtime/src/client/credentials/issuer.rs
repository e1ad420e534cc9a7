//! Exchanges a refresh token at an OIDC issuer. No error quotes a reply, which may hold a token.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use kube::config::Cluster;
use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::Handle;
use tower::BoxError;

use super::basic;
use super::oidc::{Settings, setting};
use crate::client::dial::Dialer;
use crate::client::kubeconfig::Target;
use crate::client::pool::Pool;
use crate::client::tls::TlsSettings;
use crate::client::transport::describe;

/// For all the requests of one refresh.
const DEADLINE: Duration = Duration::from_secs(30);
const LARGEST_REPLY: usize = 1 << 20;
const MOST_REDIRECTS: usize = 10;
/// The errors of RFC 6749, section 5.2.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

#[derive(Deserialize)]
pub(super) struct Tokens {
    pub(super) id_token: Option<String>,
    pub(super) refresh_token: Option<String>,
}

/// Call it on one of the runtime's blocking threads.
pub(super) fn refresh(settings: &Settings) -> Result<Tokens, String> {
    let exchange = Handle::current().block_on(async { tokio::time::timeout(DEADLINE, exchange(settings)).await });
    exchange.map_err(|_| format!("the issuer did not answer within {} s", DEADLINE.as_secs()))?
}

async fn exchange(settings: &Settings) -> Result<Tokens, String> {
    let required = |key| setting(settings, key).ok_or_else(|| format!("the auth-provider has no {key}"));
    let refresh_token = required("refresh-token")?;
    let client_id = required("client-id")?;
    let secret = setting(settings, "client-secret");
    let endpoint = token_endpoint(settings, required("idp-issuer-url")?).await?;

    let post = |client: &[(&str, &str)]| {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "refresh_token").append_pair("refresh_token", refresh_token);
        let request = Request::post(&endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        (request, form.extend_pairs(client).finish())
    };
    // An issuer takes the client's secret in the header or in the form. kubectl tries them in this order.
    let escape = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    let login = basic(&escape(client_id), &escape(secret.unwrap_or_default()))?;
    let (request, form) = post(&[]);
    let mut reply = send(settings, request.header(AUTHORIZATION, login), form).await?;
    let mut refusals = Vec::new();
    if !reply.status().is_success() {
        refusals.push(refusal(&reply));
        let mut client = vec![("client_id", client_id)];
        client.extend(secret.map(|secret| ("client_secret", secret)));
        let (request, form) = post(&client);
        reply = send(settings, request, form).await?;
    }
    if !reply.status().is_success() {
        refusals.push(refusal(&reply));
        refusals.dedup();
        return Err(format!("the issuer answered {}", refusals.join(", and then ")));
    }
    serde_json::from_slice(reply.body()).map_err(|_| "the issuer's reply is not a token response".into())
}

async fn token_endpoint(settings: &Settings, issuer: &str) -> Result<Uri, String> {
    let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let mut url: Uri = url.parse().map_err(|_| "idp-issuer-url is not a URL")?;
    for _ in 0..=MOST_REDIRECTS {
        let reply = send(settings, Request::get(&url), String::new()).await?;
        if reply.status().is_success() {
            let document: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
            let endpoint = document["token_endpoint"].as_str().and_then(|endpoint| resolve(&url, endpoint));
            return endpoint.ok_or_else(|| "the issuer's discovery document has no token_endpoint".into());
        }
        let location = reply.headers().get(LOCATION).filter(|_| reply.status().is_redirection());
        let next = location.and_then(|location| resolve(&url, location.to_str().ok()?));
        url = next.ok_or_else(|| format!("the issuer answered {} for its discovery document", reply.status()))?;
    }
    Err(format!("the issuer redirected more than {MOST_REDIRECTS} times"))
}

/// `reference` is a URL or an absolute path.
fn resolve(base: &Uri, reference: &str) -> Option<Uri> {
    let mut parts = reference.parse::<Uri>().ok()?.into_parts();
    parts.scheme = parts.scheme.or_else(|| base.scheme().cloned());
    parts.authority = parts.authority.or_else(|| base.authority().cloned());
    Uri::from_parts(parts).ok()
}

fn refusal(reply: &Response<Bytes>) -> String {
    let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let code = ERROR_CODES.iter().find(|code| body["error"] == **code);
    format!("{}{}", reply.status(), code.map(|code| format!(" ({code})")).unwrap_or_default())
}

async fn send(settings: &Settings, request: http::request::Builder, body: String) -> Result<Response<Bytes>, String> {
    let request = request.header(ACCEPT, "application/json").body(Body::from(body.into_bytes()));
    let request = request.map_err(|error| error.to_string())?;
    let target = Target::anonymous(Cluster {
        server: Some(request.uri().to_string()),
        certificate_authority: setting(settings, "idp-certificate-authority").map(Into::into),
        certificate_authority_data: setting(settings, "idp-certificate-authority-data").map(Into::into),
        ..Cluster::default()
    })?;
    let pool = Pool::new(Dialer::new(&target.config, &TlsSettings { trust: target.trust()?, identity: None })?);
    let reply = async {
        let (head, body) = pool.send(request).await?.into_parts();
        Ok::<_, BoxError>(Response::from_parts(head, Limited::new(body, LARGEST_REPLY).collect().await?.to_bytes()))
    };
    reply.await.map_err(|error| format!("cannot reach the issuer: {}", describe(&*error)))
}

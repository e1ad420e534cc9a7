//! The `oidc` auth provider, against an issuer that takes each refresh token once.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{Request, Response};
use jiff::Timestamp;
use kube_lookout_testkit::eventually;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::pki::{DAY, serving};
use super::server::{Server, presenting};
use super::{KubeconfigFile, SECRET, base64, credentials_seen, kubectl, merged};

struct Issuer {
    server: Server,
    ca: String,
    state: Arc<Mutex<State>>,
}

struct State {
    /// Seconds for which the next ID token is valid.
    lifetime: i64,
    wants_secret_in_form: bool,
    id_tokens: Vec<String>,
}

fn id_token(number: usize, lifetime: i64) -> String {
    let claims = json!({"jti": number, "exp": Timestamp::now().as_second() + lifetime});
    format!("e30.{}.{SECRET}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

impl State {
    fn refresh_token(&self) -> String {
        format!("{SECRET}+{}", self.id_tokens.len())
    }

    fn answer(&mut self, request: &Request<String>) -> Response<String> {
        let reply = |code: u16, body: Value| {
            Response::builder().status(code).header("content-type", "application/json").body(body.to_string()).unwrap()
        };
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap());
        match request.uri().path() {
            "/realm/.well-known/openid-configuration" => {
                return Response::builder().status(302).header("location", "/moved").body(String::new()).unwrap();
            }
            "/moved" => {
                return reply(200, json!({"token_endpoint": format!("https://{}/token?a=b", header("host").unwrap())}));
            }
            _ => assert_eq!(request.uri(), "/token?a=b"),
        }
        let form: HashMap<_, _> = form_urlencoded::parse(request.body().as_bytes()).collect();
        let is_client = if self.wants_secret_in_form {
            form.get("client_secret").is_some_and(|secret| secret == "a&b") && form["client_id"] == "kube"
        } else {
            header("authorization") == Some(&format!("Basic {}", base64("kube:a%26b")))
        };
        if !is_client {
            return reply(401, json!({"error": "invalid_client"}));
        }
        if form["grant_type"] != "refresh_token" || form["refresh_token"] != self.refresh_token() {
            return reply(400, json!({"error": "invalid_grant", "error_description": form["refresh_token"]}));
        }
        let id_token = id_token(self.id_tokens.len(), self.lifetime);
        self.id_tokens.push(id_token.clone());
        reply(200, json!({"access_token": "unused", "id_token": id_token, "refresh_token": self.refresh_token()}))
    }
}

impl Issuer {
    async fn start() -> Self {
        let certificate = serving().self_signed();
        let state = Arc::new(Mutex::new(State { lifetime: DAY, wants_secret_in_form: false, id_tokens: Vec::new() }));
        let shared = state.clone();
        let server = Server::start(Some(presenting(&[&certificate])), move |request| shared.lock().answer(&request));
        Self { server: server.await, ca: certificate.pem(), state }
    }

    /// A user whose ID token has expired, unless `settings` replace it.
    fn user(&self, settings: &Value) -> Value {
        let config = json!({
            "idp-issuer-url": format!("{}/realm/", self.server.url()),
            "idp-certificate-authority-data": base64(&self.ca),
            "client-id": "kube",
            "client-secret": "a&b",
            "id-token": id_token(0, -DAY),
            "refresh-token": self.state.lock().refresh_token(),
        });
        json!({"auth-provider": {"name": "oidc", "config": merged(config, settings)}})
    }

    /// The `Authorization` header for each ID token so far.
    fn issued(&self) -> Vec<String> {
        self.state.lock().id_tokens.iter().map(|token| format!("Bearer {token}")).collect()
    }
}

fn view(file: &KubeconfigFile) -> Value {
    serde_json::from_str(&kubectl(&file.path, &["config", "view", "--raw", "-o", "json"]).unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn refreshed_tokens_are_saved_and_nothing_else_changes() {
    let (_server, cluster) = Server::ordinary().await;
    let awkward = json!(["yes", "n", "012", "1e3", "1_000", "1:30", "~", "2020-01-01", "a: b\n c\n", "", 1.5, true]);
    let cluster = merged(cluster, &json!({"extensions": [{"name": "mine", "extension": {"values": awkward}}]}));
    for wants_secret_in_form in [false, true] {
        let issuer = Issuer::start().await;
        issuer.state.lock().wants_secret_in_form = wants_secret_in_form;
        let file = KubeconfigFile::new(&cluster, &issuer.user(&json!({})));
        let target = file.folder.path().join("target");
        fs::rename(&file.path, &target).unwrap();
        symlink(&target, &file.path).unwrap();
        fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
        let mut expected = view(&file);

        let seen = [file.through_lookout().await, file.through_kubectl(), file.through_lookout().await];
        let issued = issuer.issued();
        assert_eq!(issued.len(), 1);
        assert_eq!(seen.map(Result::unwrap), [&*issued[0]; 3]);

        let config = &mut expected["users"][0]["user"]["auth-provider"]["config"];
        config["id-token"] = json!(issuer.state.lock().id_tokens[0]);
        config["refresh-token"] = json!(issuer.state.lock().refresh_token());
        assert_eq!(view(&file), expected);
        assert!(file.path.is_symlink());
        assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(&file.folder).unwrap().count(), 2, "the lock is released");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_client_takes_the_refresh_token_that_kubectl_saved() {
    let (_server, cluster) = Server::ordinary().await;
    let issuer = Issuer::start().await;
    // A token counts as expired in its last 10 s.
    issuer.state.lock().lifetime = 5;
    let file = KubeconfigFile::new(&cluster, &issuer.user(&json!({})));
    let client = file.connect().await.unwrap();
    file.through_kubectl().unwrap();
    let before = issuer.issued().len();
    issuer.state.lock().lifetime = DAY;
    let is_new = |seen: String| issuer.issued()[before..].contains(&seen);
    eventually(true, async || credentials_seen(&client).await.is_ok_and(is_new)).await;
    assert_eq!(file.through_kubectl().unwrap(), issuer.issued()[before]);
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_of_one_user_share_a_refresh() {
    let (_server, cluster) = Server::ordinary().await;
    let issuer = Issuer::start().await;
    let file = KubeconfigFile::new(&cluster, &issuer.user(&json!({})));
    let seen = futures::future::try_join_all([(); 4].map(|()| file.through_lookout())).await.unwrap();
    assert_eq!(issuer.issued().len(), 1);
    assert_eq!(seen, [&*issuer.issued()[0]; 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_that_cannot_be_saved_are_kept_in_memory() {
    let (_server, cluster) = Server::ordinary().await;
    let issuer = Issuer::start().await;
    issuer.state.lock().lifetime = 5;
    let file = KubeconfigFile::new(&cluster, &issuer.user(&json!({})));
    file.write("config.lock", "");
    let original = fs::read(&file.path).unwrap();
    let client = file.connect().await.unwrap();
    issuer.state.lock().lifetime = DAY;
    eventually(2, async || credentials_seen(&client).await.map_or(0, |_| issuer.issued().len())).await;
    assert_eq!(fs::read(&file.path).unwrap(), original);
    assert!(file.folder.path().join("config.lock").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_valid_token_is_used_and_a_failed_refresh_names_its_cause() {
    let (_server, cluster) = Server::ordinary().await;
    let issuer = Issuer::start().await;
    let valid = id_token(0, DAY);
    let mut mismatches = Vec::new();
    for (case, settings, expected) in [
        ("valid", json!({"id-token": valid}), Ok(&*format!("Bearer {valid}"))),
        ("revoked", json!({"refresh-token": SECRET}), Err("invalid_grant")),
        ("no refresh token", json!({"refresh-token": null}), Err("no refresh-token")),
        ("an unknown CA", json!({"idp-certificate-authority-data": null}), Err("unknown authority")),
        ("no issuer", json!({"idp-issuer-url": null}), Err("idp-issuer-url")),
        ("not a JWT", json!({"id-token": SECRET}), Err("JWT")),
    ] {
        mismatches.extend(KubeconfigFile::new(&cluster, &issuer.user(&settings)).mismatch(case, expected).await);
    }
    super::assert_none(&mismatches);
    assert_eq!(issuer.issued().len(), 0);
}

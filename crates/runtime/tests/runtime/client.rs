//! The client that `Connect` builds.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube_lookout::client::Connect;
use kube_lookout::{Informers, Scope};
use kube_lookout_testkit::proxy::Fault;
use kube_lookout_testkit::{ControlPlane, eventually};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::rig::{Rig, kubeconfig_as};
use crate::{CLUSTER, PATIENCE};

async fn who_am_i(client: &kube::Client) -> Value {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}).to_string();
    let request = http::Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews").body(review.into_bytes());
    client.request::<Value>(request.unwrap()).await.unwrap_or_default()["status"]["userInfo"]["username"].take()
}

#[tokio::test(flavor = "multi_thread")]
async fn retry_after_is_obeyed_for_every_verb() {
    let rig = Rig::new().await;
    rig.fill(1).await;
    let connect = Connect::default().kubeconfig(rig.proxy.kubeconfig()).user_agent("tester/2");
    let api = Api::<ConfigMap>::namespaced(connect.connect().await.unwrap(), rig.kubectl.namespace());
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map-0"}});
    let (typed, params) = (serde_json::from_value(map.clone()).unwrap(), PatchParams::apply("test"));

    for verb in ["get", "apply", "merge", "delete", "create"] {
        let (mut fault, start) = (Some(Fault::Throttle(1)), Instant::now());
        rig.proxy.inject(move |_| fault.take());
        let succeeded = match verb {
            "get" => api.get("map-0").await.is_ok(),
            "apply" => api.patch("map-0", &params, &Patch::Apply(&map)).await.is_ok(),
            "create" => api.create(&Default::default(), &typed).await.is_ok(),
            "merge" => api.patch("map-0", &params, &Patch::Merge(&map)).await.is_ok(),
            _ => api.delete("map-0", &Default::default()).await.is_ok(),
        };
        let requests = rig.proxy.take_requests();
        assert_eq!((succeeded, requests.len()), (true, 2), "{verb}");
        assert!(start.elapsed() >= Duration::from_secs(1));
        assert!(requests[0].header("user-agent").unwrap().starts_with("tester/2 lookout/"));
    }
}

#[tokio::test]
async fn a_rate_limit_spaces_requests_out() {
    let connect = |per_second| {
        Connect::default().kubeconfig(CLUSTER.kubeconfig()).rate_limit(per_second, NonZeroU32::MIN).connect()
    };
    let (client, start) = (connect(20.0).await.unwrap(), Instant::now());
    try_join_all([(); 11].map(|()| client.apiserver_version())).await.unwrap();
    assert!(start.elapsed() >= Duration::from_millis(500));
    for per_second in [0.0, -1.0, f64::NAN] {
        assert!(connect(per_second).await.is_err());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_watches_than_a_connection_can_carry_hold_up_nothing() {
    let rig = Rig::new().await;
    let client = rig.proxy.client().await.unwrap();
    let scope = Scope::namespaces((0..150).map(|number| format!("empty-{number}")));
    let maps = Informers::new(client.clone()).get::<ConfigMap>(scope);
    maps.wait_for_sync(PATIENCE).await.unwrap();
    eventually((150, true), async || (rig.proxy.open_watches(), rig.proxy.open_connections() <= 4)).await;
    tokio::time::timeout(PATIENCE, client.apiserver_version()).await.unwrap().unwrap();
    drop(maps);
    eventually(0, async || rig.proxy.open_watches()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_file_is_followed() {
    let (rig, token) = (Rig::new().await, tempfile::NamedTempFile::new().unwrap());
    let kubeconfig = kubeconfig_as(&CLUSTER.kubeconfig(), json!({"tokenFile": token.path()}));
    let mut client = None;
    for account in ["first", "second"] {
        rig.run(&format!("create serviceaccount {account}"));
        std::fs::write(&token, rig.run(&format!("create token {account}")) + "\n").unwrap();
        let client = client.get_or_insert(Connect::default().kubeconfig(kubeconfig.path()).connect().await.unwrap());
        let expected = format!("system:serviceaccount:{}:{account}", rig.kubectl.namespace());
        eventually(expected, async || who_am_i(client).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_is_followed_and_a_half_written_pair_is_not_used() {
    let folder = tempfile::tempdir().unwrap();
    let [ca_file, certificate_file, key_file] = ["ca.crt", "user.crt", "user.key"].map(|name| folder.path().join(name));
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    std::fs::write(&ca_file, authority.pem()).unwrap();
    let issue = |name: &str| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        std::fs::write(&certificate_file, params.signed_by(&key, &authority).unwrap().pem()).unwrap();
        key.serialize_pem()
    };
    let cluster =
        ControlPlane::builder().api_server_flag(format!("--client-ca-file={}", ca_file.display())).start().unwrap();
    let kubeconfig =
        kubeconfig_as(&cluster.kubeconfig(), json!({"client-certificate": certificate_file, "client-key": key_file}));

    std::fs::write(&key_file, issue("first")).unwrap();
    let client = Connect::default().kubeconfig(kubeconfig.path()).connect().await.unwrap();
    let (second_key, start) = (issue("second"), Instant::now());
    // The files are read once a second.
    while start.elapsed() < Duration::from_millis(1500) {
        assert_eq!(who_am_i(&client).await, "first");
    }
    std::fs::write(&key_file, second_key).unwrap();
    eventually("second", async || who_am_i(&client).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_plugin_is_run_again_only_rarely_and_what_it_printed_is_never_shown() {
    let folder = tempfile::tempdir().unwrap();
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "hunter2"}});
    let script = r#"echo >> "$0/runs"; echo "$1"; [ ! -e "$0/expired" ] || { echo log in again >&2; exit 1; }"#;
    let exec = json!({"apiVersion": credential["apiVersion"], "interactiveMode": "Never", "command": "sh", "args": ["-c", script, folder.path(), credential.to_string()]});
    let kubeconfig = kubeconfig_as(&CLUSTER.kubeconfig(), json!({"exec": exec}));
    let (connect, start) = (Connect::default().kubeconfig(kubeconfig.path()), Instant::now());
    let client = connect.clone().connect().await.unwrap();

    std::fs::write(folder.path().join("expired"), "").unwrap();
    std::fs::write(folder.path().join("runs"), "").unwrap();
    while start.elapsed() < Duration::from_secs(15) {
        client.list_core_api_versions().await.unwrap_err();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let runs = std::fs::read(folder.path().join("runs")).unwrap().len() as u64;
    assert!(runs <= 2 * (start.elapsed().as_secs() / 10), "{runs}");
    let error = connect.connect().await.map(drop).unwrap_err().to_string();
    assert!(error.ends_with(r#"plugin "sh" failed (exit status: 1): "log in again""#), "{error}");
}

/// The server closes a connection in good order after each 401, which turns away a request that is on its way.
#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_a_closing_connection_turns_away_is_sent_again() {
    let kubeconfig = kubeconfig_as(&CLUSTER.kubeconfig(), json!({"token": "wrong"}));
    let client = Connect::default().kubeconfig(kubeconfig.path()).connect().await.unwrap();
    for round in 0..200 {
        let later = async {
            tokio::time::sleep(Duration::from_millis(round % 8)).await;
            client.list_core_api_versions().await
        };
        for answer in <[_; 2]>::from(tokio::join!(client.list_core_api_versions(), later)) {
            assert!(matches!(&answer, Err(kube::Error::Api(status)) if status.code == 401), "{answer:?}");
        }
    }
}

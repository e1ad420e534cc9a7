use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::CLUSTER;
use crate::process::{assert_fails, lookout, success};

/// The cluster's kubeconfig with one value replaced.
pub(crate) fn kubeconfig_with(pointer: &str, value: impl Into<Value>) -> tempfile::NamedTempFile {
    let mut config: Value = serde_json::from_slice(&fs::read(CLUSTER.kubeconfig()).unwrap()).unwrap();
    *config.pointer_mut(pointer).unwrap() = value.into();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config.to_string()).unwrap();
    file
}

#[test]
fn a_wrong_kubeconfig_is_named_with_what_is_wrong() {
    // Ports this low are never handed out to the other tests' servers.
    let closed = "https://127.0.0.1:1";
    for (pointer, value, causes) in [
        ("/clusters", json!(5), &["cannot use kubeconfig"][..]),
        ("/current-context", json!("other"), &["no context named \"other\""]),
        ("/contexts/0/context/user", json!("typo"), &["no user named \"typo\""]),
        ("/users/0/user/token", json!("wrong"), &["401"]),
        ("/clusters/0/cluster/server", json!(closed), &[closed, "refused"]),
        ("/clusters/0/cluster", json!({"server": CLUSTER.url()}), &["certificate"]),
    ] {
        for command in ["watch pods", "run"] {
            assert_fails(&mut lookout(kubeconfig_with(pointer, value.clone()).path(), command), 1, causes);
        }
    }
    assert_fails(&mut lookout("missing.yaml", "watch pods"), 1, &["no kubeconfig", "missing.yaml"]);
    assert_fails(
        &mut lookout(CLUSTER.kubeconfig(), "watch pods --kubeconfig missing.yaml"),
        1,
        &["missing.yaml", "No such file"],
    );
    assert_fails(&mut lookout(CLUSTER.kubeconfig(), "watch pods --context other"), 1, &["no context named \"other\""]);
}

#[test]
fn what_kubectl_accepts_is_no_error() {
    let token = CLUSTER.kubectl().run(["config", "view", "--raw", "-o", "jsonpath={..token}"]).unwrap();
    let token_file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token_file, format!("{token}\n")).unwrap();
    for (pointer, value) in [
        ("/current-context", json!("")),
        ("/contexts/0/context", json!({"cluster": "lookout", "user": "lookout", "namespace": ""})),
        ("/users/0/user", json!({"tokenFile": token_file.path()})),
        ("/users/0/user", json!({"token": token, "tokenFile": "", "client-key": ""})),
    ] {
        let first = kubeconfig_with(pointer, value);
        let files = std::env::join_paths([first.path(), &CLUSTER.kubeconfig()]).unwrap();
        let printed = success(&mut lookout(files, "watch svc/kubernetes --context= -o none --exit-after-sync"));
        assert!(printed.contains("SYNCED"), "{pointer}");
    }
}

#[test]
fn a_silent_server_ends_the_wait_at_the_time_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = kubeconfig_with("/clusters/0/cluster/server", format!("http://{}", silent.local_addr().unwrap()));
    assert_fails(
        &mut lookout(config.path(), "watch pods --exit-after-sync --timeout 200ms"),
        1,
        &["not synced after 200ms"],
    );
}

#[test]
fn a_wrong_argument_is_named() {
    for (line, code, cause) in [
        ("watch nothings", 1, "no resource \"nothings\""),
        ("watch tokenreviews", 1, "does not support watching tokenreviews"),
        ("watch pods --field-selector spec.colour=red", 1, "spec.colour"),
        ("watch pods -n ../nodes", 1, "\"../nodes\""),
        ("watch pods -l app=(web", 2, "app=(web"),
        ("watch pods --field-selector phase", 2, "phase"),
        ("watch pods --timeout 5", 2, "such as 10s"),
        ("watch pod/a b", 2, "already names an object"),
        ("run --controllers replicasets", 2, "no controller \"replicasets\""),
        ("dev --apply missing.yaml", 1, "cannot read missing.yaml"),
        ("dev --apply /dev/zero", 1, "limit of 64 MiB"),
        ("dev --kubernetes-version 1.2", 1, "no pinned build"),
    ] {
        assert_fails(&mut lookout(CLUSTER.kubeconfig(), line), code, &[cause]);
    }
}

#[test]
fn a_forbidden_list_names_the_verb_and_resource() {
    let kubectl = CLUSTER.kubectl().in_new_namespace().unwrap();
    kubectl.run(["create", "serviceaccount", "nobody"]).unwrap();
    let config = kubeconfig_with("/users/0/user/token", kubectl.run(["create", "token", "nobody"]).unwrap().trim());
    assert_fails(&mut lookout(config.path(), "watch pods -A --exit-after-sync"), 1, &["cannot list pods", "403"]);
}

#[test]
fn in_json_the_error_is_a_log_line() {
    let output = lookout("missing.yaml", "watch pods --log-format json").output().unwrap();
    let line: Value = serde_json::from_slice(&output.stderr).unwrap();
    assert_eq!((&line["level"], &line["message"]), (&json!("ERROR"), &json!("no kubeconfig found at missing.yaml")));
}

#[test]
fn a_dead_proxy_is_named_without_its_login_and_no_proxy_applies_only_to_the_environments() {
    // Bound for the whole test so that no one else has it, but never listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = socket.local_addr().unwrap();
    let (proxy, through) = (format!("http://me:secret@{dead}"), format!("through the proxy {dead}: "));
    // This spelling of 127.0.0.1 is not exempt as loopback.
    let server = format!("http://127.1:{}", dead.port());
    for (named, no_proxy, cause) in
        [("", "other", &*through), ("", "*", &format!("{server}: ")), (&proxy, "*", &through)]
    {
        let config = kubeconfig_with("/clusters/0/cluster", json!({"server": server, "proxy-url": named}));
        let mut command = lookout(config.path(), "watch pods");
        assert_fails(command.env("HTTPS_PROXY", &proxy).env("NO_PROXY", no_proxy).env_remove("no_proxy"), 1, &[cause]);
    }
}

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_lookout_controllers::Config;
use kube_lookout_testkit::Kubectl;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::crashes::{BARE, check_with, run};
use crate::objects::{NAMES, object};
use crate::scenario::{Side, until};

fn config(registry: &str) -> Config {
    Config::default().set("pull-secrets", "registries", vec![registry]).unwrap()
}

/// Waits until the account names one pull Secret, other than `former`, and that and its token are the only Secrets.
fn pair(side: &Kubectl, former: &str) -> [String; 2] {
    let named = || side.read("serviceaccount builder", "{.imagePullSecrets[*].name}");
    until(&true, || ![former, ""].contains(&&*named()));
    let (pull, token) = (named(), named().replace("dockercfg", "token"));
    side.shows("secrets", NAMES, &format!("{pull} {token}"));
    side.shows("serviceaccount builder", "{.secrets[*].name}", &pull);
    [pull, token]
}

fn entries(side: &Kubectl, pull: &str) -> Value {
    serde_json::from_slice(
        &BASE64_STANDARD.decode(side.read(&format!("secret {pull}"), r"{.data.\.dockercfg}")).unwrap(),
    )
    .unwrap()
}

fn user_of(side: &Kubectl, token: &Value) -> String {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    side.run_with_input(["create", "-f=-", "-o=jsonpath={.status.user.username}"], review.to_string()).unwrap()
}

#[test]
fn an_account_has_one_working_pair_whichever_part_is_deleted() {
    let cluster = Cluster::start();
    cluster.start_these(&"pull-secrets".parse().unwrap(), &config("registry.example:5000"));
    let side = cluster.plane.kubectl();
    side.tell("create serviceaccount builder");
    let [pull, token] = pair(&side, "");
    let password = || entries(&side, &pull)["registry.example:5000"]["password"].clone();
    let first = password();
    assert_eq!(user_of(&side, &first), "system:serviceaccount:default:builder");
    side.tell(&format!("annotate secret {token} --overwrite lookout/renew-at=2000-01-01T00:00:00Z"));
    until(&true, || password() != first);
    assert_eq!(user_of(&side, &password()), "system:serviceaccount:default:builder");

    side.run_with_input(["replace", "-f=-"], object("v1", "ServiceAccount", "builder", json!({})).to_string()).unwrap();
    assert_eq!(pair(&side, ""), [pull.clone(), token]);

    side.tell(&format!("delete secret {pull}"));
    let [pull, token] = pair(&side, &pull);
    until(&String::new(), || user_of(&side, &first));
    side.tell(&format!("delete secret {token}"));
    let [pull, _] = pair(&side, &pull);
    side.tell("delete serviceaccount builder");
    side.tell("create serviceaccount builder");
    let [pull, token] = pair(&side, &pull);

    let own = json!({"type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": "{}"}});
    side.put(&object("v1", "Secret", "other-dockercfg-abcde", own));
    side.put(&object(
        "v1",
        "ServiceAccount",
        "other",
        json!({"imagePullSecrets": [{"name": "other-dockercfg-abcde"}]}),
    ));
    side.shows("serviceaccount other", "{.secrets[*].name}", "other-dockercfg-abcde");
    side.shows("secrets", NAMES, &format!("{pull} {token} other-dockercfg-abcde"));
    side.tell("delete secret/other-dockercfg-abcde serviceaccount/builder");
    side.shows("secrets", NAMES, "");
    side.shows("serviceaccount other", "{.imagePullSecrets[*].name}", "other-dockercfg-abcde");
}

#[test]
fn other_registries_rewrite_the_secrets_that_exist() {
    let side = BARE.plane.kubectl().in_new_namespace().unwrap();
    side.tell("create serviceaccount builder");
    let pairs = ["old.example", "new.example"].map(|registry| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.spawn(run(
            "pull-secrets",
            config(registry),
            runtime.block_on(BARE.plane.client()).unwrap(),
            side.namespace().into(),
        ));
        let names = pair(&side, "");
        until(&vec![registry.to_owned()], || entries(&side, &names[0]).as_object().unwrap().keys().cloned().collect());
        names
    });
    assert_eq!(pairs[0], pairs[1]);
}

#[test]
fn a_crash_at_any_write_makes_no_duplicate() {
    check_with("pull-secrets", config("registry.example"), "serviceaccounts", 6, |side| {
        side.tell("create serviceaccount builder");
        let [pull, _] = pair(side, "");
        assert!(user_of(side, &entries(side, &pull)["registry.example"]["password"]).ends_with(":builder"));
    });
}

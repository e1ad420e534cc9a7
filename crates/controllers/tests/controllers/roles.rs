use serde_json::json;

use crate::objects::{NAMES, aggregated_role, list, object, role_part, token_secret};
use crate::scenario::{Scenario, Side, until};

#[test]
fn a_role_has_the_rules_of_its_parts_once_each_and_in_order() {
    let test = Scenario::new();
    let name = test.namespace();
    let part = |suffix: &str, resources: &[&str]| role_part(&format!("{name}-{suffix}"), &name, resources);
    test.put(&list([aggregated_role(&name), part("b", &["secrets", "pods"]), part("a", &["pods", "nodes"])]));
    let has = |expected: &str| {
        test.each(|side| until(&expected.to_owned(), || side.read(&format!("clusterrole {name}"), "{..resources[*]}")));
    };
    has("pods nodes secrets");
    test.tell(&format!("delete clusterrole {name}-a"));
    has("secrets pods");
    test.tell(&format!("label clusterrole {name}-b part-of-"));
    has("");

    test.tell("create rolebinding viewer --clusterrole=admin --user=viewer");
    test.each(|side| until(&true, || side.run(["get", "pods", "--as=viewer"]).is_ok()));
}

#[test]
fn a_token_secret_gets_a_token_that_works_and_goes_with_its_account() {
    let test = Scenario::new().ignoring("token").ignoring("kubernetes.io/service-account.uid");
    let account = object("v1", "ServiceAccount", "robot", json!({"secrets": [{"name": "spare"}, {"name": "other"}]}));
    test.put(&list([
        account,
        token_secret("main", "robot"),
        token_secret("spare", "robot"),
        token_secret("stray", "nobody"),
    ]));
    test.shows("secrets", NAMES, "main spare");
    test.each(|side| {
        until(&2, || side.read("secrets", "{..data.token}").split_whitespace().count());
        let token = side.run(["get", "secret", "main", "-o=go-template={{.data.token | base64decode}}"]).unwrap();
        let user = side.tell(&format!("auth whoami --token={token} -o=jsonpath={{..username}}"));
        assert_eq!(user, format!("system:serviceaccount:{}:robot", side.namespace()));
    });
    test.agree_on("secrets");
    test.tell("delete secret spare");
    test.shows("serviceaccount robot", "{.secrets[*].name}", "other");
    test.tell("delete serviceaccount robot");
    test.shows("secrets", NAMES, "");
}

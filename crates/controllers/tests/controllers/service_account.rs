use crate::objects::NAMES;
use crate::scenario::{Scenario, Side};

#[test]
fn a_new_namespace_gets_the_account_and_a_deleted_one_returns() {
    let test = Scenario::new();
    test.shows("serviceaccounts", NAMES, "default");
    test.tell("label serviceaccount default first=yes");
    test.tell("delete serviceaccount default --wait=false");
    test.shows("serviceaccounts -l !first", NAMES, "default");
    test.agree_on("serviceaccounts");
}

#[test]
fn the_root_ca_is_published_and_mended() {
    let test = Scenario::new();
    test.each(|side| {
        let (map, path) = ("configmap kube-root-ca.crt", r"{.data.ca\.crt}");
        side.shows("configmaps", NAMES, "kube-root-ca.crt");
        let authority = side.read(map, path);
        assert!(authority.starts_with("-----BEGIN CERTIFICATE-----"));
        for damage in
            [format!(r#"patch {map} -p {{"data":{{"ca.crt":"wrong"}}}}"#), format!("delete {map} --wait=false")]
        {
            side.tell(&damage);
            side.shows(map, path, &authority);
        }
    });
    test.agree_on("configmaps");
}

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_lookout_testkit::Kubectl;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use x509_cert::Certificate;
use x509_cert::der::DecodePem;

use crate::crashes::{BARE, check_with, run};
use crate::objects::{NAMES, object};
use crate::route::QUIET;
use crate::scenario::{Scenario, Side};

const NODE_CLIENT: &str = "kube-apiserver-client-kubelet";
const OUTCOME: &str = "{.status.conditions[*].type} {.status.conditions[*].reason}";

/// The files of its certificate and key. Every cluster trusts it for clients.
pub(crate) static AUTHORITY: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let folder = tempfile::tempdir_in(Path::new(env!("CARGO_TARGET_TMPDIR"))).unwrap().keep();
    [("ca.crt", params.self_signed(&key).unwrap().pem()), ("ca.key", key.serialize_pem())].map(|(name, pem)| {
        std::fs::write(folder.join(name), pem).unwrap();
        folder.join(name)
    })
});

fn for_node(name: &str, hosts: &[&str], key: &KeyPair) -> String {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string()))).unwrap();
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{name}"));
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    // The server would read this as the user's UID.
    params.distinguished_name.push(DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]), "chosen");
    params.serialize_request(key).unwrap().pem().unwrap()
}

/// Sends a request as a node that may renew its own certificate, and gives what to read.
fn ask(side: &Kubectl, name: &str, signer: &str, pem: &str, more: Value) -> String {
    for role in ["node-bootstrapper", "certificates.k8s.io:certificatesigningrequests:selfnodeclient"] {
        let grant = json!({"roleRef": {"kind": "ClusterRole", "name": format!("system:{role}")}, "subjects": [{"kind": "User", "name": "system:node:a"}]});
        side.put(&object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", role, grant));
    }
    let name = format!("{}-{name}", side.namespace());
    let spec = json!({"request": BASE64_STANDARD.encode(pem), "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", "client auth"]});
    let request = object(
        "certificates.k8s.io/v1",
        "CertificateSigningRequest",
        &name,
        json!({"spec": crate::objects::merged(spec, more)}),
    );
    crate::scenario::until(&true, || {
        side.run_with_input(["create", "--as=system:node:a", "-f=-"], request.to_string()).is_ok()
    });
    format!("csr {name}")
}

fn issued(side: &Kubectl, request: &str) -> Vec<u8> {
    side.tell(&format!("wait {request} --for=jsonpath={{.status.certificate}} --timeout=120s"));
    BASE64_STANDARD.decode(side.read(request, "{.status.certificate}")).unwrap()
}

/// The subject, the extensions and the seconds of validity.
fn contents(pem: &[u8]) -> (String, Vec<x509_cert::ext::Extension>, u64) {
    let it = Certificate::from_pem(pem).unwrap().tbs_certificate;
    let span = it.validity.not_after.to_unix_duration() - it.validity.not_before.to_unix_duration();
    (it.subject.to_string(), it.extensions.unwrap(), span.as_secs())
}

#[test]
fn a_node_renews_its_own_certificate_and_logs_in_with_it_but_gets_no_other() {
    let (test, key) = (Scenario::new(), KeyPair::generate().unwrap());
    let [theirs, ours] = test.each(|side| {
        let other = ask(side, "other", NODE_CLIENT, &for_node("b", &[], &key), json!({}));
        let usages = json!({"usages": ["digital signature", "server auth"]});
        let serving = ask(side, "serving", "kubelet-serving", &for_node("a", &["a.example"], &key), usages);
        let own = ask(side, "own", NODE_CLIENT, &for_node("a", &[], &key), json!({"expirationSeconds": 600}));
        let certificate = issued(side, &own);
        side.shows(&own, OUTCOME, "Approved AutoApproved");

        let mut kubeconfig: Value = serde_json::from_str(&side.tell("config view --raw -o=json")).unwrap();
        let [certificate_data, key_data] =
            [&certificate, &key.serialize_pem().into_bytes()].map(|pem| BASE64_STANDARD.encode(pem));
        kubeconfig["users"][0]["user"] =
            json!({"client-certificate-data": certificate_data, "client-key-data": key_data});
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let identity = side.run([
            "auth",
            "whoami",
            "-o=jsonpath={..username} {..groups[0]}",
            "--kubeconfig",
            file.path().to_str().unwrap(),
        ]);
        assert_eq!(identity.unwrap(), "system:node:a system:nodes");

        assert_eq!([&other, &serving].map(|request| side.read(request, "{.status}")), ["{}", "{}"]);
        side.tell(&format!("certificate approve {}", serving.replace(' ', "/")));
        [contents(&certificate), contents(&issued(side, &serving))]
    });
    assert_eq!(ours, theirs);
    assert_eq!([ours[0].2, ours[1].2], [15 * 60, 8760 * 3600]);
}

#[test]
fn a_request_for_the_rights_of_an_authority_gets_none_and_one_against_the_rules_fails() {
    let (test, greedy) = (Scenario::new(), include_str!("greedy.csr"));
    let [theirs, ours] = test.each(|side| {
        let requests = [("greedy", "kube-apiserver-client"), ("impostor", NODE_CLIENT)]
            .map(|(name, signer)| ask(side, name, signer, greedy, json!({})));
        requests
            .iter()
            .for_each(|request| _ = side.tell(&format!("certificate approve {}", request.replace(' ', "/"))));
        side.shows(&requests[1], OUTCOME, "Approved KubectlApprove Failed SignerValidationFailure");
        issued(side, &requests[0])
    });
    assert_eq!(contents(&ours).1, contents(&theirs).1);
    let certificate = Certificate::from_pem(&ours).unwrap().tbs_certificate;
    assert_eq!(certificate.subject.to_string(), "CN=greedy,O=writers,O=readers");
    assert!(!certificate.get::<x509_cert::ext::pkix::BasicConstraints>().unwrap().unwrap().1.ca);
}

#[test]
fn a_bootstrapping_node_is_approved_and_no_certificate_is_smuggled_or_outlives_its_authority() {
    let (side, folder) = (QUIET.plane.kubectl(), tempfile::tempdir().unwrap());
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    let end = jiff::Zoned::now().date().tomorrow().unwrap().tomorrow().unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(end.year().into(), end.month() as u8, end.day() as u8);
    std::fs::write(folder.path().join("ca.crt"), params.self_signed(&key).unwrap().pem()).unwrap();
    std::fs::write(folder.path().join("ca.key"), key.serialize_pem()).unwrap();
    let settings = json!({"csr": {"signingCertFile": "ca.crt", "signingKeyFile": "ca.key", "recheckPeriod": "200ms"}});
    let running = QUIET.start_in(&side, "csr", &QUIET.config(settings).relative_to(folder.path()));

    let other = ask(&side, "other", NODE_CLIENT, &for_node("b", &[], &key), json!({}));
    side.tell("create clusterrolebinding bootstrap --clusterrole=system:certificates.k8s.io:certificatesigningrequests:nodeclient --user=system:node:a");
    assert!(contents(&issued(&side, &other)).2 < 3 * 86_400);

    let hidden = include_str!("greedy.csr").trim_end().to_owned() + "x\n" + &for_node("a", &[], &key);
    let smuggler = ask(&side, "smuggler", "kube-apiserver-client", &hidden, json!({}));
    side.tell(&format!("certificate approve {}", smuggler.replace(' ', "/")));
    side.shows(&smuggler, OUTCOME, "Approved KubectlApprove Failed SignerValidationFailure");

    drop(running);
    ask(&side, "pending", "kube-apiserver-client", &for_node("a", &[], &key), json!({}));
    let _running = QUIET.start_in(&side, "csr", &QUIET.config(json!({"csr": {"keepPendingFor": "1s"}})));
    side.shows("csr", NAMES, "default-other default-smuggler");
}

/// One test, since the requests on a server have no namespace.
#[test]
fn it_survives_a_crash_at_each_write_and_old_requests_are_deleted() {
    let pem = for_node("a", &[], &KeyPair::generate().unwrap());
    check_with("csr", BARE.config(json!({})), "certificatesigningrequests", 3, |side| {
        side.tell("delete csr --all");
        issued(side, &ask(side, "own", NODE_CLIENT, &pem, json!({})));
    });
    let (side, runtime) = (BARE.plane.kubectl(), tokio::runtime::Runtime::new().unwrap());
    ask(&side, "pending", "kube-apiserver-client", &pem, json!({}));
    let config = BARE.config(json!({"csr": {"keepSettledFor": "2s"}}));
    runtime.spawn(run("csr", config, runtime.block_on(BARE.plane.client()).unwrap(), "default".into()));
    side.shows("csr", NAMES, "default-pending");
}

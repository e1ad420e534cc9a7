//! Which servers are trusted.

use kube_lookout::client::Connect;
use kube_lookout_testkit::eventually;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{SslContextBuilder, SslVersion};
use serde_json::{Value, json};

use super::pki::{DAY, Issued, Key, Template, authority, ecdsa, rsa, serving, supported_keys, version_1};
use super::server::{Server, echo, presenting};
use super::{KubeconfigFile, assert_none, base64, credentials_seen, merged};

type Verdict = Result<(), &'static str>;

const TRUSTED: Verdict = Ok(());
const UNKNOWN: Verdict = Err("unknown authority");
const WRONG_NAME: Verdict = Err("is not valid for");

#[derive(Default)]
struct Matrix {
    mismatches: Vec<String>,
}

impl Matrix {
    /// `settings` are merged into the kubeconfig's cluster.
    async fn server(&mut self, case: &str, tls: SslContextBuilder, trusted: &str, settings: Value, verdict: Verdict) {
        let server = Server::start(Some(tls), echo).await;
        let file = KubeconfigFile::new(&merged(server.cluster(trusted), &settings), &json!({"token": "abc"}));
        self.mismatches.extend(file.mismatch(case, verdict.map(|()| "Bearer abc")).await);
    }

    async fn chain(&mut self, case: &str, chain: &[&Issued], trusted: &str, verdict: Verdict) {
        self.server(case, presenting(chain), trusted, json!({}), verdict).await;
    }

    async fn leaf(&mut self, case: &str, leaf: Template, verdict: Verdict) {
        let ca = authority("ca").self_signed();
        self.chain(case, &[&leaf.signed_by(&ca)], &ca.pem(), verdict).await;
    }

    async fn self_signed(&mut self, case: &str, leaf: Template, verdict: Verdict) {
        let leaf = leaf.self_signed();
        self.chain(case, &[&leaf], &leaf.pem(), verdict).await;
    }

    async fn root(&mut self, case: &str, root: Template, verdict: Verdict) {
        let root = root.self_signed();
        self.chain(case, &[&serving().signed_by(&root)], &root.pem(), verdict).await;
    }

    async fn intermediate(&mut self, case: &str, intermediate: Template, verdict: Verdict) {
        let root = authority("root").self_signed();
        let intermediate = intermediate.signed_by(&root);
        self.chain(case, &[&serving().signed_by(&intermediate), &intermediate], &root.pem(), verdict).await;
    }

    async fn name(&mut self, alternative_names: &str, server_name: &str, verdict: Verdict) {
        let ca = authority("ca").self_signed();
        let leaf = version_1("api.example.test").with("subjectAltName", alternative_names).signed_by(&ca);
        let case = format!("{server_name:?} against {alternative_names}");
        self.server(&case, presenting(&[&leaf]), &ca.pem(), json!({"tls-server-name": server_name}), verdict).await;
    }

    async fn key(&mut self, name: &str, key: &Key) {
        self.root(&format!("{name} CA"), authority("ca").key(key), TRUSTED).await;
        let ca = authority("ca").self_signed();
        for (version_name, version) in [("1.2", SslVersion::TLS1_2), ("1.3", SslVersion::TLS1_3)] {
            let mut tls = presenting(&[&serving().key(key).signed_by(&ca)]);
            tls.set_max_proto_version(Some(version)).unwrap();
            self.server(&format!("{name} server, TLS {version_name}"), tls, &ca.pem(), json!({}), TRUSTED).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_certificate_of_a_chain_can_be_the_trusted_one() {
    let mut matrix = Matrix::default();
    let serving_ca = || serving().with("basicConstraints", "critical,CA:TRUE");
    matrix.self_signed("self-signed", serving(), TRUSTED).await;
    matrix.self_signed("self-signed, CA:TRUE", serving_ca(), TRUSTED).await;
    matrix.self_signed("self-signed, only keyCertSign", serving_ca().with("keyUsage", "keyCertSign"), TRUSTED).await;
    matrix.self_signed("self-signed with SHA-1", serving().digest(MessageDigest::sha1()), TRUSTED).await;
    matrix.self_signed("self-signed, expired", serving_ca().valid(-2 * DAY, -DAY), Err("expired")).await;
    matrix.self_signed("self-signed, other name", serving_ca().with("subjectAltName", "DNS:other"), WRONG_NAME).await;
    let for_clients = serving_ca().with("extendedKeyUsage", "clientAuth");
    matrix.self_signed("self-signed, for clients", for_clients, Err("extended key usage")).await;
    matrix.leaf("issued, CA:TRUE", serving_ca(), TRUSTED).await;

    let root = authority("root").self_signed();
    let middle = authority("middle").signed_by(&root);
    let leaf = serving().signed_by(&middle);
    matrix.chain("the root", &[&leaf, &middle], &root.pem(), TRUSTED).await;
    matrix.chain("the root, out of order", &[&leaf, &root, &leaf, &middle], &root.pem(), TRUSTED).await;
    matrix.chain("the intermediate", &[&leaf], &middle.pem(), TRUSTED).await;
    matrix.chain("the intermediate, whole chain", &[&leaf, &middle, &root], &middle.pem(), TRUSTED).await;
    matrix.chain("the leaf", &[&leaf], &leaf.pem(), TRUSTED).await;
    matrix.chain("the leaf, whole chain", &[&leaf, &middle, &root], &leaf.pem(), TRUSTED).await;
    matrix.chain("a missing intermediate", &[&leaf], &root.pem(), UNKNOWN).await;
    matrix.chain("a sibling of the leaf", &[&leaf], &serving().signed_by(&middle).pem(), UNKNOWN).await;
    matrix.chain("another CA", &[&leaf, &middle, &root], &authority("other").self_signed().pem(), UNKNOWN).await;
    let namesake = authority("root").self_signed();
    matrix.chain("a CA of the same name", &[&leaf, &middle], &namesake.pem(), Err("signature")).await;
    matrix.chain("a trusted CA beside a stranger", &[&serving().self_signed(), &root], &root.pem(), UNKNOWN).await;
    matrix.chain("an old and a new CA", &[&leaf, &middle], &(namesake.pem() + &root.pem()), TRUSTED).await;
    let expired = authority("root").key(&root.key).valid(-2 * DAY, -DAY).self_signed();
    matrix.chain("an expired and a renewed CA", &[&leaf, &middle], &(expired.pem() + &root.pem()), TRUSTED).await;
    matrix.chain("a renewed CA, the expired one sent", &[&leaf, &middle, &expired], &root.pem(), TRUSTED).await;
    matrix.server("the system's CAs", presenting(&[&leaf, &middle, &root]), "", json!({}), UNKNOWN).await;
    assert_none(&matrix.mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_issuer_is_found_by_its_name_and_signature() {
    let mut matrix = Matrix::default();
    // In these, the server's certificate has its issuer's name, and so looks self-signed.
    let namesake = || authority("server");
    for (case, root, verdict) in [
        ("valid", namesake(), TRUSTED),
        ("expired", namesake().valid(-2 * DAY, -DAY), Err("refused")),
        ("CA:FALSE", namesake().with("basicConstraints", "CA:FALSE"), Err("refused")),
        ("no keyCertSign", namesake().with("keyUsage", "digitalSignature"), Err("refused")),
        ("for clients", namesake().with("extendedKeyUsage", "clientAuth"), Err("refused")),
        ("an unknown critical extension", namesake().with("1.2.3.4", "critical,DER:0500"), Err("refused")),
        ("an excluded name", namesake().with("nameConstraints", "excluded;DNS:example.test"), Err("refused")),
    ] {
        matrix.root(&format!("a CA with the server's name: {case}"), root, verdict).await;
    }
    let impostor = serving().self_signed();
    matrix
        .chain("self-signed under the CA's name", &[&impostor], &namesake().self_signed().pem(), Err("refused"))
        .await;

    let old = authority("ca").with("subjectKeyIdentifier", "0101").self_signed();
    // The first names the key identifier 0101, and the second names the serial number.
    for (identifier, key_identifier) in [("DER:300480020101", "0202"), ("issuer:always", "0101")] {
        let leaf = serving().with("authorityKeyIdentifier", identifier).signed_by(&old);
        let renewed = authority("ca").key(&old.key).with("subjectKeyIdentifier", key_identifier).self_signed();
        matrix.chain(&format!("a renewed CA, {identifier}"), &[&leaf], &renewed.pem(), TRUSTED).await;
    }
    let middle = version_1("middle").signed_by(&old);
    matrix.chain("a trusted version 1 intermediate", &[&serving().signed_by(&middle)], &middle.pem(), TRUSTED).await;
    let [first, second] = [(); 2].map(|()| authority("middle").signed_by(&old));
    let leaf = serving().signed_by(&second);
    matrix.chain("two intermediates of one name", &[&leaf, &first, &second], &old.pem(), TRUSTED).await;
    assert_none(&matrix.mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn dates_usages_and_constraints_hold_for_the_whole_chain() {
    let mut matrix = Matrix::default();
    let usage = Err("extended key usage");
    let ca = || authority("ca");
    matrix.leaf("expired", serving().valid(-2 * DAY, -DAY), Err("expired")).await;
    matrix.leaf("not yet valid", serving().valid(DAY, 2 * DAY), Err("not yet valid")).await;
    matrix.leaf("for servers", serving().with("extendedKeyUsage", "serverAuth"), TRUSTED).await;
    matrix.leaf("for any usage", serving().with("extendedKeyUsage", "anyExtendedKeyUsage"), TRUSTED).await;
    matrix.leaf("for clients", serving().with("extendedKeyUsage", "clientAuth"), usage).await;
    matrix.leaf("for an unknown usage", serving().with("extendedKeyUsage", "1.2.3.4"), usage).await;
    matrix.leaf("for gated cryptography", serving().with("extendedKeyUsage", "msSGC"), usage).await;
    matrix.leaf("no digitalSignature", serving().with("keyUsage", "keyEncipherment"), TRUSTED).await;
    matrix.leaf("a Netscape client", serving().with("nsCertType", "client"), TRUSTED).await;
    matrix.leaf("an unknown extension", serving().with("1.2.3.4", "DER:0500"), TRUSTED).await;
    matrix.leaf("an unknown critical one", serving().with("1.2.3.4", "critical,DER:0500"), Err("critical")).await;

    matrix.root("a version 1 root", version_1("ca"), TRUSTED).await;
    matrix.intermediate("a version 1 intermediate", version_1("ca"), Err("CA")).await;
    for (case, issuer, verdict) in [
        ("expired", ca().valid(-2 * DAY, -DAY), Err("expired")),
        ("CA:FALSE", ca().with("basicConstraints", "CA:FALSE"), Err("CA")),
        ("no basicConstraints", version_1("ca").with("keyUsage", "keyCertSign"), Err("CA")),
        ("no keyCertSign", ca().with("keyUsage", "digitalSignature"), Err("CA")),
        ("for clients", ca().with("extendedKeyUsage", "clientAuth"), usage),
        ("for any usage", ca().with("extendedKeyUsage", "anyExtendedKeyUsage"), TRUSTED),
        ("an unknown critical extension", ca().with("1.2.3.4", "critical,DER:0500"), Err("critical")),
        ("a permitted name", ca().with("nameConstraints", "critical,permitted;DNS:example.test"), TRUSTED),
        ("another permitted name", ca().with("nameConstraints", "permitted;DNS:other.test"), Err("subtree")),
        ("an excluded name", ca().with("nameConstraints", "excluded;DNS:example.test"), Err("subtree")),
        ("an excluded address", ca().with("nameConstraints", "excluded;IP:127.0.0.0/255.0.0.0"), Err("subtree")),
    ] {
        matrix.root(&format!("root: {case}"), issuer.clone(), verdict).await;
        matrix.intermediate(&format!("intermediate: {case}"), issuer, verdict).await;
    }
    let needs_policy = ca().with("policyConstraints", "requireExplicitPolicy:0");
    matrix.intermediate("a required policy is missing", needs_policy, Err("policy")).await;

    let root = ca().with("basicConstraints", "CA:TRUE,pathlen:0").self_signed();
    let middle = authority("middle").signed_by(&root);
    matrix.chain("too long", &[&serving().signed_by(&middle), &middle], &root.pem(), Err("path length")).await;
    let root = ca().with("nameConstraints", "permitted;DNS:example.test").self_signed();
    let leaf = version_1("other.test").with("subjectAltName", "IP:127.0.0.1").signed_by(&root);
    matrix.chain("a common name outside the constraints", &[&leaf], &root.pem(), TRUSTED).await;
    for (constraint, name) in [
        ("permitted;email:example.test", "email:me@other.test"),
        ("excluded;URI:other.test", "URI:https://other.test/path"),
        ("permitted;DNS:api.example.test", "DNS:*.example.test"),
        ("excluded;DNS:api.example.test", "DNS:*.example.test"),
    ] {
        let root = ca().with("nameConstraints", constraint).self_signed();
        let leaf = serving().with("subjectAltName", &format!("IP:127.0.0.1,{name}")).signed_by(&root);
        matrix.chain(&format!("{name} under {constraint}"), &[&leaf], &root.pem(), Err("subtree")).await;
    }
    let root = ca().with("nameConstraints", "excluded;DNS:other.invalid").self_signed();
    let leaf = serving().with("subjectAltName", "IP:127.0.0.1,DNS:*.example.test").signed_by(&root);
    matrix.chain("a wildcard beside an excluded name", &[&leaf], &root.pem(), TRUSTED).await;
    assert_none(&matrix.mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_name_must_be_among_the_alternative_names() {
    let mut matrix = Matrix::default();
    for (alternative_names, server_name, verdict) in [
        ("IP:127.0.0.1", "", TRUSTED),
        ("IP:127.0.0.2", "", WRONG_NAME),
        ("DNS:127.0.0.1", "", WRONG_NAME),
        ("IP:127.0.0.1", "api.example.test", WRONG_NAME),
        ("IP:10.0.0.1", "10.0.0.1", TRUSTED),
        ("IP:::1", "::1", TRUSTED),
        ("IP:::1", "[::1]", TRUSTED),
        ("DNS:API.example.test", "api.EXAMPLE.test", TRUSTED),
        ("DNS:api.example.test", "api.example.test.", TRUSTED),
        ("DNS:api.example.test", ".example.test", WRONG_NAME),
        ("DNS:my_api.example.test", "my_api.example.test", TRUSTED),
        ("DNS:*.example.test", "api.example.test", TRUSTED),
        ("DNS:*.example.test", "example.test", WRONG_NAME),
        ("DNS:*.example.test", ".example.test", WRONG_NAME),
        ("DNS:*.example.test", "a.b.example.test", WRONG_NAME),
        ("DNS:a*.example.test", "api.example.test", WRONG_NAME),
        ("DNS:*.test", "api.test", TRUSTED),
        ("DNS:*", "api", WRONG_NAME),
    ] {
        matrix.name(alternative_names, server_name, verdict).await;
    }
    matrix.leaf("only a common name", version_1("127.0.0.1"), WRONG_NAME).await;
    assert_none(&matrix.mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_keys_digests_and_protocols_are_gos() {
    let mut matrix = Matrix::default();
    for (name, key) in supported_keys() {
        matrix.key(name, &key).await;
    }
    for (name, key) in
        [("RSA 1016", rsa(1016)), ("secp256k1", ecdsa(Nid::SECP256K1)), ("Ed448", PKey::generate_ed448().unwrap())]
    {
        matrix.root(&format!("{name} CA"), authority("ca").key(&key), Err("key")).await;
        matrix.leaf(&format!("{name} server"), serving().key(&key), Err("TLS")).await;
    }
    matrix.root("P-224 CA", authority("ca").key(&ecdsa(Nid::SECP224R1)), TRUSTED).await;
    matrix.root("a root signed with SHA-1", authority("ca").digest(MessageDigest::sha1()), TRUSTED).await;
    matrix.intermediate("SHA-1 intermediate", authority("ca").digest(MessageDigest::sha1()), Err("digest")).await;
    let rsa_ca = authority("ca").key(&rsa(2048)).self_signed();
    for (name, digest, verdict) in [
        ("MD5", MessageDigest::md5(), Err("digest")),
        ("SHA-1", MessageDigest::sha1(), Err("digest")),
        ("SHA-224", MessageDigest::sha224(), Err("digest")),
        ("SHA-384", MessageDigest::sha384(), TRUSTED),
        ("SHA-512", MessageDigest::sha512(), TRUSTED),
    ] {
        matrix.chain(name, &[&serving().digest(digest).signed_by(&rsa_ca)], &rsa_ca.pem(), verdict).await;
    }
    matrix.leaf("P-256 with SHA-512", serving().digest(MessageDigest::sha512()), TRUSTED).await;

    let leaf = serving().key(&rsa_ca.key).signed_by(&rsa_ca);
    for (version, cipher, group, verdict) in [
        (SslVersion::TLS1_3, "DEFAULT", "P-521", TRUSTED),
        (SslVersion::TLS1_2, "ECDHE-RSA-CHACHA20-POLY1305", "X25519", TRUSTED),
        (SslVersion::TLS1_2, "ECDHE-RSA-AES128-SHA", "P-384", TRUSTED),
        (SslVersion::TLS1_2, "AES128-GCM-SHA256", "P-256", Err("handshake failure")),
        (SslVersion::TLS1_1, "ECDHE-RSA-AES128-SHA", "P-256", Err("protocol")),
    ] {
        let mut tls = presenting(&[&leaf]);
        tls.set_max_proto_version(Some(version)).unwrap();
        tls.set_cipher_list(cipher).unwrap();
        tls.set_groups_list(group).unwrap();
        matrix.server(&format!("{version:?} {cipher} {group}"), tls, &rsa_ca.pem(), json!({}), verdict).await;
    }
    assert_none(&matrix.mismatches);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs up to a few minutes to generate a key"]
async fn the_largest_rsa_key_that_go_takes_works_on_both_sides() {
    let mut matrix = Matrix::default();
    let key = rsa(8192);
    matrix.key("RSA 8192", &key).await;
    matrix.mismatches.extend(super::client_certificates::key_mismatches("RSA 8192", &key).await);
    assert_none(&matrix.mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bundle_is_searched_for_certificates() {
    let mut matrix = Matrix::default();
    let ca = authority("ca").self_signed();
    let leaf = serving().signed_by(&ca);
    let pem = ca.pem();
    let other = authority("other").self_signed().pem();
    let block = |body| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    let none = Err("no certificate");
    for (case, bundle, verdict) in [
        ("text between", format!("Subject: é\n{other}\n# the new one\n{pem}the end"), TRUSTED),
        ("CRLF, no last newline", pem.trim().replace('\n', "\r\n"), TRUSTED),
        ("a key first", ca.key_pem() + &pem, TRUSTED),
        ("a block that is not base64", block("!!!") + &pem, TRUSTED),
        ("a block that is no certificate", block("AAAA") + &pem, TRUSTED),
        ("a block with no end", format!("-----BEGIN CERTIFICATE-----\nAAAA\n{pem}"), TRUSTED),
        ("commented out", format!("{other}# {pem}"), UNKNOWN),
        ("with headers", pem.replacen('\n', "\nNote: mine\n\n", 1), none),
        ("another label", pem.replace("CERTIFICATE", "TRUSTED CERTIFICATE"), none),
        ("only text", "text".into(), none),
    ] {
        matrix.chain(case, &[&leaf], &bundle, verdict).await;
    }
    assert_none(&matrix.mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn verification_can_be_skipped_unless_a_ca_is_named() {
    let mut matrix = Matrix::default();
    let leaf = version_1("other").valid(-2 * DAY, -DAY).digest(MessageDigest::sha1()).self_signed();
    let skip = json!({"insecure-skip-tls-verify": true});
    matrix.server("skipped", presenting(&[&leaf]), "", skip.clone(), TRUSTED).await;
    matrix.server("with a CA", presenting(&[&leaf]), &leaf.pem(), skip, Err("insecure-skip-tls-verify")).await;
    assert_none(&matrix.mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ca_file_is_followed() {
    let (_server, cluster) = Server::ordinary().await;
    let in_file = json!({"certificate-authority-data": null, "certificate-authority": "ca.crt"});
    let file = KubeconfigFile::new(&merged(cluster.clone(), &in_file), &json!({"token": "abc"}));
    file.write("ca.crt", authority("old").self_signed().pem());
    let client = file.connect().await.unwrap();
    credentials_seen(&client).await.unwrap_err();

    let inline = KubeconfigFile::new(&cluster, &json!({}));
    let pem = Connect::default().kubeconfig(&inline.path).root_ca().await.unwrap().unwrap();
    assert_eq!(base64(&pem), cluster["certificate-authority-data"]);
    file.write("ca.crt", pem);
    eventually(Ok("Bearer abc".into()), async || credentials_seen(&client).await).await;
}

//! Which client certificates and keys can be used.

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::ssl::SslVersion;
use openssl::symm::Cipher;
use serde_json::{Value, json};

use super::pki::{DAY, Key, authority, client, ecdsa, rsa, serving, supported_keys, version_1};
use super::server::{Server, echo, presenting};
use super::{KubeconfigFile, SECRET, assert_none, base64};

const P256_PARAMETERS: &str = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";

fn user(certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Value {
    json!({"client-certificate-data": base64(certificate), "client-key-data": base64(key)})
}

pub(super) async fn key_mismatches(name: &str, key: &Key) -> Vec<String> {
    let ca = authority("ca").self_signed();
    let alice = client("alice").key(key).signed_by(&ca);
    let mut mismatches = Vec::new();
    for (version_name, version) in [("1.2", SslVersion::TLS1_2), ("1.3", SslVersion::TLS1_3)] {
        let mut tls = presenting(&[&serving().signed_by(&ca)]);
        tls.set_max_proto_version(Some(version)).unwrap();
        let server = Server::start(Some(tls), echo).await;
        let file = KubeconfigFile::new(&server.cluster(&ca.pem()), &user(alice.pem(), alice.key_pem()));
        mismatches.extend(file.mismatch(&format!("{name} client, TLS {version_name}"), Ok("alice")).await);
    }
    mismatches
}

#[tokio::test(flavor = "multi_thread")]
async fn every_key_type_of_gos_signs() {
    let mut mismatches = Vec::new();
    for (name, key) in supported_keys() {
        mismatches.extend(key_mismatches(name, &key).await);
    }
    assert_none(&mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_is_sent_for_the_server_to_judge() {
    let (_server, cluster) = Server::ordinary().await;
    let ca = authority("ca").self_signed();
    let mut mismatches = Vec::new();
    for (case, template) in [
        ("version 1", version_1("alice")),
        ("SHA-1", client("alice").digest(MessageDigest::sha1())),
        ("expired", client("alice").valid(-2 * DAY, -DAY)),
        ("CA:TRUE", authority("alice").with("keyUsage", "keyCertSign")),
        ("an unknown critical extension", client("alice").with("1.2.3.4", "critical,DER:0500")),
    ] {
        let alice = template.signed_by(&ca);
        let file = KubeconfigFile::new(&cluster, &user(alice.pem(), alice.key_pem()));
        mismatches.extend(file.mismatch(case, Ok("alice")).await);
    }
    assert_none(&mismatches);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_and_chains_are_read_in_every_form() {
    let (_server, cluster) = Server::ordinary().await;
    let middle = authority("middle").signed_by(&authority("root").self_signed());
    let with_rsa = client("alice").key(&rsa(2048)).signed_by(&middle);
    let pkcs1 = with_rsa.key.rsa().unwrap().private_key_to_pem().unwrap();
    let alice = client("alice").signed_by(&middle);
    let sec1 = String::from_utf8(alice.key.ec_key().unwrap().private_key_to_pem().unwrap()).unwrap();
    let encrypted = alice.key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), SECRET.as_bytes()).unwrap();
    let other_key = ecdsa(Nid::X9_62_PRIME256V1).private_key_to_pem_pkcs8().unwrap();
    let both = alice.key_pem() + &alice.pem();
    let chain = format!("subject=alice\n{}subject=middle\n{}", alice.pem(), middle.pem());

    let mut mismatches = Vec::new();
    for (case, user, expected) in [
        ("PKCS #1", user(with_rsa.pem(), pkcs1), Ok("alice")),
        ("SEC 1", user(alice.pem(), &sec1), Ok("alice")),
        ("EC PARAMETERS first", user(alice.pem(), format!("{P256_PARAMETERS}{sec1}")), Ok("alice")),
        ("SEC 1 under PKCS #8's label", user(alice.pem(), sec1.replace("EC PRIVATE", "PRIVATE")), Ok("alice")),
        ("PKCS #8 under SEC 1's", user(alice.pem(), alice.key_pem().replace("PRIVATE", "EC PRIVATE")), Ok("alice")),
        ("one file for both", user(&both, &both), Ok("alice")),
        ("a chain", user(chain, &sec1), Ok("alice, middle")),
        ("a key alone", json!({"token": "abc", "client-key-data": base64(&sec1)}), Ok("Bearer abc")),
        ("a certificate alone", json!({"client-certificate-data": base64(alice.pem())}), Err("client-key")),
        ("another key", user(alice.pem(), other_key), Err("does not match")),
        ("a key of another type", user(alice.pem(), with_rsa.key_pem()), Err("does not match")),
        ("an encrypted key", user(alice.pem(), encrypted), Err("no unencrypted private key")),
        ("text for a key", user(alice.pem(), SECRET), Err("no unencrypted private key")),
        ("swapped", user(&sec1, alice.pem()), Err("no certificate")),
    ] {
        mismatches.extend(KubeconfigFile::new(&cluster, &user).mismatch(case, expected).await);
    }
    assert_none(&mismatches);
}

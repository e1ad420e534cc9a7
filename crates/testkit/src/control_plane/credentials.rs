//! Fresh certificates and a token. Loopback is open to every user of the machine, so etcd needs them too.

use std::fs;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use rcgen::KeyPair;
use serde_json::json;

use super::directory::Directory;
use crate::error::Step;
use crate::tls::Issued;
use crate::{Error, Result};

pub(super) struct Credentials {
    pub(super) authority_pem: String,
    pub(super) token: String,
}

impl Credentials {
    /// Writes the files that the servers' flags name.
    pub(super) fn create(directory: &Directory) -> Result<Self> {
        let write = |name: &str, content: &str| directory.write(&directory.run().join(name), content);
        // etcd has an authority of its own, so that no certificate for the API server opens it.
        let issue = |server: &str| {
            let issued = Issued::new(server).step("make a certificate")?;
            write(&format!("{server}-ca.crt"), &issued.authority)?;
            write(&format!("{server}.crt"), &issued.certificate)?;
            write(&format!("{server}.key"), &issued.key).map(|()| issued.authority)
        };
        issue("etcd")?;
        let authority_pem = issue("api")?;

        let mut secret = [0; 24];
        getrandom::getrandom(&mut secret).map_err(|error| Error(format!("cannot make a token: {error}")))?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(secret);
        write("tokens.csv", &format!("{token},admin,admin,system:masters\n"))?;
        write("service-account.pub", &service_account_key(directory)?.public_key_pem())?;
        Ok(Self { authority_pem, token })
    }

    pub(super) fn kubeconfig(&self, url: &str) -> String {
        let authority = BASE64_STANDARD.encode(&self.authority_pem);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lookout", "cluster": {"server": url, "certificate-authority-data": authority}}],
            "users": [{"name": "lookout", "user": {"token": self.token}}],
            "contexts": [{"name": "lookout", "context": {"cluster": "lookout", "user": "lookout"}}],
            "current-context": "lookout",
        });
        format!("{config:#}\n")
    }
}

fn service_account_key(directory: &Directory) -> Result<KeyPair> {
    let path = directory.service_account_key();
    if !path.exists() {
        directory.write(&path, &KeyPair::generate().step("make a key")?.serialize_pem())?;
    }
    let reading = format!("read {}", path.display());
    KeyPair::from_pem(&fs::read_to_string(&path).step(&reading)?).step(&reading)
}

//! Runs a kubeconfig's `exec` command. No error quotes its standard output, which holds the credential.

use std::io::{self, IsTerminal};
use std::process::{Command, Output, Stdio};

use jiff::Timestamp;
use kube::Config;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Credentials, bearer};
use crate::client::tls::Identity;
use crate::report::clipped;

pub(in crate::client) struct Plugin {
    command: String,
    exec: ExecConfig,
    /// Set for `provideClusterInfo`.
    cluster: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential {
    api_version: Option<String>,
    status: Option<Status>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    pub(super) fn new(exec: &ExecConfig, config: &Config) -> Result<Self, String> {
        let mut cluster = exec.cluster.as_ref().map(|cluster| json!(cluster));
        if let Some(cluster) = cluster.as_mut().filter(|_| config.disable_compression) {
            cluster["disable-compression"] = json!(true);
        }
        let command = exec.command.clone().ok_or("the credential plugin has no command")?;
        Ok(Self { command, exec: exec.clone(), cluster })
    }

    pub(super) fn run(&self) -> Result<Credentials, String> {
        let credentials = self.output().and_then(|output| self.parse(&output));
        credentials.map_err(|what| format!("the credential plugin {:?} {what}", self.command))
    }

    fn output(&self) -> Result<Vec<u8>, String> {
        let Output { status, stdout, stderr } = self.command()?.output().map_err(|error| {
            let hint = self.exec.install_hint.as_ref().filter(|_| error.kind() == io::ErrorKind::NotFound);
            format!("cannot be run: {error}{}", hint.map(|hint| format!(": {hint:?}")).unwrap_or_default())
        })?;
        match String::from_utf8_lossy(&stderr).trim() {
            _ if status.success() => Ok(stdout),
            "" => Err(format!("failed ({status})")),
            message => Err(format!("failed ({status}): {:?}", clipped(message.into()))),
        }
    }

    fn command(&self) -> Result<Command, String> {
        let may_prompt = self.exec.interactive_mode != Some(ExecInteractiveMode::Never);
        let is_interactive = may_prompt && io::stdin().is_terminal();
        if !is_interactive && self.exec.interactive_mode == Some(ExecInteractiveMode::Always) {
            return Err("has interactiveMode Always, but standard input is not a terminal".into());
        }
        let mut input = json!({"apiVersion": self.exec.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if let Some(cluster) = &self.cluster {
            input["spec"]["cluster"] = cluster.clone();
        }
        let variables = self.exec.env.iter().flatten();
        let variables = variables.filter_map(|it| Some((it.get("name")?, it.get("value").map_or("", String::as_str))));

        let mut command = Command::new(&self.command);
        command.args(self.exec.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", input.to_string());
        command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
        // Even without a terminal, it may print an address at which to log in.
        command.stderr(if may_prompt { Stdio::inherit() } else { Stdio::piped() });
        Ok(command)
    }

    fn parse(&self, output: &[u8]) -> Result<Credentials, String> {
        let printed: ExecCredential = serde_saphyr::from_slice(output).map_err(|_| "printed no ExecCredential")?;
        if let (Some(actual), Some(expected)) = (&printed.api_version, &self.exec.api_version)
            && actual != expected
        {
            return Err(format!("printed another apiVersion than the kubeconfig's {expected:?}"));
        }
        let status = printed.status.unwrap_or_default();
        let non_empty = |text: Option<String>| text.filter(|text| !text.is_empty());
        let unusable = |cause: &str| format!("printed an unusable credential: {cause}");

        let identity = match (non_empty(status.client_certificate_data), non_empty(status.client_key_data)) {
            (Some(chain), Some(key)) => Some(Identity::from_pem(chain.as_bytes(), key.as_bytes()).map_err(unusable)?),
            (None, None) => None,
            _ => return Err("printed only one of clientCertificateData and clientKeyData".into()),
        };
        let authorization = non_empty(status.token).map(|token| bearer(&token).map_err(|cause| unusable(&cause)));
        if identity.is_none() && authorization.is_none() {
            return Err("printed neither a token nor a certificate".into());
        }
        let stated = status.expiration_timestamp.map(|text| text.parse::<Timestamp>()).transpose();
        let stated = stated.map_err(|_| "printed an expirationTimestamp that is not an RFC 3339 time")?;
        let expiry = stated.into_iter().chain(identity.as_ref().and_then(Identity::expiry)).min();
        Ok(Credentials { authorization: authorization.transpose()?, identity, expiry })
    }
}

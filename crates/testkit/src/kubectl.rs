use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::error::Step;
use crate::{Error, Result};

/// The real kubectl, tied to one control plane. It reads and writes none of the user's own settings.
///
/// Its calls block, so a test that runs controllers beside them needs a multi-threaded runtime.
#[derive(Debug, Clone)]
pub struct Kubectl {
    program: PathBuf,
    kubeconfig: PathBuf,
    cache: PathBuf,
    namespace: String,
}

impl Kubectl {
    pub(crate) fn new(program: PathBuf, kubeconfig: PathBuf, cache: PathBuf) -> Self {
        Self { program, kubeconfig, cache, namespace: "default".into() }
    }

    /// Creates a namespace with a name of its own, and works in it. This keeps apart tests that share a server.
    pub fn in_new_namespace(self) -> Result<Self> {
        let namespace = r#"{"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "test-"}}"#;
        let name = self
            .run_with_input(["create", "-f", "-", "--validate=false", "-o", "jsonpath={.metadata.name}"], namespace)?;
        Ok(Self { namespace: name, ..self })
    }

    /// Works in a namespace, which this does not create.
    #[must_use]
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// The namespace that it works in.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// A command, for full control.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // `KUBECONFIG` takes a list, so it would split a path that has a colon.
        command.arg("--kubeconfig").arg(&self.kubeconfig).env("KUBECACHEDIR", &self.cache).env("KUBERC", "off");
        // Within a pod, kubectl would otherwise take that pod's namespace.
        command.env_remove("KUBERNETES_SERVICE_HOST");
        if self.namespace != "default" {
            command.args(["--namespace", &self.namespace]);
        }
        command
    }

    /// Runs kubectl, and gives what it printed. If it fails, the error holds what it said.
    pub fn run(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        output(self.command().args(arguments).stdin(Stdio::null()))
    }

    /// Applies YAML or JSON manifests.
    pub fn apply(&self, manifests: impl AsRef<[u8]>) -> Result<String> {
        self.run_with_input(["apply", "-f", "-"], manifests)
    }

    /// Like [`run`](Self::run), with something on standard input.
    pub fn run_with_input(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: impl AsRef<[u8]>,
    ) -> Result<String> {
        // Unlike a pipe, a file cannot fill up while kubectl waits for its output to be read.
        let file = tempfile::tempfile().and_then(|mut file| {
            file.write_all(input.as_ref())?;
            file.rewind().map(|()| file)
        });
        output(self.command().args(arguments).stdin(file.step("write kubectl's input")?))
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().step("run kubectl")?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into())
    } else {
        let said = String::from_utf8_lossy(&output.stderr);
        let mut lines: Vec<_> = said.trim().lines().collect();
        lines.dedup();
        Err(Error(format!("kubectl: {}", lines.join("\n"))))
    }
}

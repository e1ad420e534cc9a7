//! Kubeconfigs as people save them. The real kubectl must take each one too.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::CLUSTER;
use crate::process::{assert_fails, lookout};

/// Its last list is `contexts`.
fn plain(folder: &Path) -> (String, String) {
    let config: Value = serde_json::from_slice(&fs::read(CLUSTER.kubeconfig()).unwrap()).unwrap();
    let text = |pointer| config.pointer(pointer).unwrap().as_str().unwrap();
    fs::write(folder.join("ca.crt"), CLUSTER.root_ca()).unwrap();
    fs::write(folder.join("token"), text("/users/0/user/token")).unwrap();
    let yaml = format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: here\n\
         clusters:\n- name: here\n  cluster:\n    server: {}\n    certificate-authority: ca.crt\n\
         users:\n- name: me\n  user: {{tokenFile: ./token}}\n\
         contexts:\n- name: here\n  context: {{cluster: here, user: me}}\n",
        CLUSTER.url()
    );
    (yaml, text("/clusters/0/cluster/certificate-authority-data").into())
}

#[test]
fn what_kubectl_reads_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let (yaml, authority) = plain(folder.path());
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{yaml}").encode_utf16().flat_map(bytes).collect();
    let with =
        |list: &str, entry: &str| Vec::from(yaml.replace(&format!("{list}:\n"), &format!("{list}:\n- {entry}\n")));
    let folded = format!("certificate-authority-data: |\n      {}\n      {}", &authority[..64], &authority[64..]);
    let json = fs::read_to_string(CLUSTER.kubeconfig()).unwrap();
    let cases: [(&str, Vec<Vec<u8>>); _] = [
        ("relative paths", vec![yaml.clone().into()]),
        ("a BOM and CRLF", vec![format!("\u{feff}{}", yaml.replace('\n', "\r\n")).into()]),
        ("UTF-16", vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]),
        ("JSON with tabs", vec![json.replace("  ", "\t").into()]),
        ("empty documents", vec![format!("# mine\n---\n{yaml}---\n# nothing\n...\n").into()]),
        ("a key given twice", vec![format!("current-context: old\n{yaml}").into()]),
        ("base64 in lines", vec![yaml.replace("certificate-authority: ca.crt", &folded).into()]),
        ("empty data", vec![yaml.replace("ca.crt", "ca.crt\n    certificate-authority-data: ''").into()]),
        ("a context with no cluster", vec![with("contexts", "{name: broken, context: {user: nobody}}")]),
        ("a context with nothing", vec![with("contexts", "{name: broken, context: null}")]),
        ("a context with no name", vec![with("contexts", "{context: {cluster: gone}}")]),
        ("a lost file", vec![with("clusters", "{name: old, cluster: {certificate-authority: lost.crt}}")]),
        ("an empty extension", vec![with("clusters", "{name: old, cluster: {extensions: [{name: x}]}}")]),
        (
            "a blank plugin",
            vec![with("users", "{name: old, user: {exec: {interactiveMode: '', provideClusterInfo: null}}}")],
        ),
        ("an empty file first", vec![Vec::new(), yaml.clone().into()]),
        ("the first file wins", vec![yaml.clone().into(), yaml.replace("./token", "lost").into()]),
        (
            "a file for each part",
            vec!["current-context: here".into(), yaml.replace("context: here", "context: gone").into()],
        ),
    ];
    for (case, contents) in cases {
        let files = contents.iter().enumerate().map(|(number, content)| {
            let file = folder.path().join(format!("config-{number}"));
            fs::write(&file, content).map(|()| file).unwrap()
        });
        let files = std::env::join_paths(files.chain([folder.path().join("missing")])).unwrap();
        let mut kubectl = Command::new(&CLUSTER.binaries().kubectl);
        kubectl.args(["get", "--raw=/api"]).env("KUBECONFIG", &files).env("KUBERC", "off");
        for mut command in [kubectl, lookout(&files, "watch svc/kubernetes -o none --exit-after-sync")] {
            let output = command.env_remove("KUBERNETES_SERVICE_HOST").output().unwrap();
            assert!(output.status.success(), "{case}: {:?}: {output:?}", command.get_program());
        }
    }
}

#[test]
fn an_unreadable_one_is_refused_by_place_and_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (content, cause) in [
        (&b"users:\n- token: hunter2\n    a: ["[..], "not YAML or JSON, at line 3"),
        (b"users: [{name: me, user: hunter2}]", "users[0].user is not as"),
        (b"hunter2", "must be a map"),
        (b"\xff\xfea\0b", "must be a map"),
    ] {
        fs::write(&file, content).unwrap();
        let mut command = lookout(file.path(), "watch pods");
        assert_fails(&mut command, 1, &[cause]);
        assert!(!String::from_utf8_lossy(&command.output().unwrap().stderr).contains("hunter2"));
    }
    assert_fails(&mut lookout("/dev/zero", "watch pods"), 1, &["limit of 64 MiB"]);
}

#[test]
fn without_a_ca_the_systems_certificates_are_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config");
    fs::write(&file, plain(folder.path()).0.replace("    certificate-authority: ca.crt\n", "")).unwrap();
    let mut kubectl = Command::new(&CLUSTER.binaries().kubectl);
    kubectl.args(["get", "--raw=/api"]).env("KUBECONFIG", &file).env("KUBERC", "off");
    for mut command in [kubectl, lookout(&file, "watch svc/kubernetes -o none --exit-after-sync")] {
        command.env_remove("KUBERNETES_SERVICE_HOST");
        assert!(!command.output().unwrap().status.success(), "{:?}", command.get_program());
        let output = command.env("SSL_CERT_FILE", folder.path().join("ca.crt")).output().unwrap();
        assert!(output.status.success(), "{:?}: {output:?}", command.get_program());
    }
}

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kube_lookout_testkit::{Binaries, eventually};

use crate::process::{Running, assert_fails, lookout, success};

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs kubectl in a shell, after the `export` line that `dev` printed.
fn kubectl(export: &str, line: &str) -> String {
    let (program, cache) = (Binaries::locate(None).unwrap().kubectl, tempfile::tempdir().unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{export}; \"$0\" {line}")]).arg(program);
    success(shell.env("KUBECACHEDIR", cache.path()).env_remove("KUBERNETES_SERVICE_HOST"))
}

/// The servers and their supervisors all work within the cluster's folder.
fn processes_in(folder: &Path) -> usize {
    let folders =
        fs::read_dir("/proc").unwrap().filter_map(|process| fs::read_link(process.ok()?.path().join("cwd")).ok());
    folders.filter(|working| working.starts_with(folder)).count()
}

#[tokio::test]
async fn the_example_runs_and_its_folder_brings_it_back() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("my $cluster's files");
    let mut command = lookout("", "dev --nodes 2 --dir");
    command.arg(&folder);
    let mut dev = Running::start(
        command.arg("--apply").arg(source("../../examples")).arg("--apply").arg(source("tests/cli/widgets.yaml")),
    );
    let export = dev.stdout.until("export KUBECONFIG=");
    let progress = [(); 3].map(|()| dev.stdout.through(" ready")).concat().join("\n");
    assert_eq!([" created", " scheduled on node-"].map(|step| progress.matches(step).count()), [3, 3], "{progress}");
    assert_eq!(kubectl(&export, "get nodes,widgets -o name"), "node/node-1\nnode/node-2\nwidget.cli.example/small\n");

    kubectl(&export, "create cronjob nightly --image=none --schedule=@daily");
    dev.stderr.until("WARN nothing will act on the CronJob default/nightly");
    let pods = kubectl(&export, "get pods -o name");
    assert!(processes_in(&folder) > 0);
    assert_eq!(dev.end("INT"), Some(0));
    assert!(processes_in(&folder) == 0 && !folder.join("kubeconfig").exists());

    let mut again = Running::start(lookout("", "dev --dir").arg(&folder));
    again.stdout.until("export KUBECONFIG=");
    assert_eq!(kubectl(&export, "get pods -o name"), pods);
    again.end("KILL");
    eventually((0, false), async || (processes_in(&folder), folder.join("kubeconfig").exists())).await;
}

#[tokio::test]
async fn a_bare_cluster_has_no_nodes_and_leaves_nothing_behind_when_killed() {
    let temporary = tempfile::tempdir().unwrap();
    let mut dev = Running::start(lookout("", "dev --bare").env("TMPDIR", temporary.path()));
    let export = dev.stdout.until("export KUBECONFIG=");
    assert_eq!(kubectl(&export, "run web --image=none -o name"), "pod/web\n");
    assert_eq!(kubectl(&export, "get nodes,serviceaccounts -o name"), "");

    assert!(processes_in(temporary.path()) > 0);
    assert_eq!(dev.end("KILL"), None);
    eventually((0, 0), async || (processes_in(temporary.path()), fs::read_dir(&temporary).unwrap().count())).await;
}

#[test]
fn a_manifest_that_the_server_refuses_ends_it_with_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndate: {}\n").unwrap();
    assert_fails(
        lookout("", "dev --apply").arg(file.path()),
        1,
        &[file.path().to_str().unwrap(), "unknown field \"date\""],
    );
}

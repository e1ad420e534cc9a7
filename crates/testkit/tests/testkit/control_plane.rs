use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use kube_lookout_testkit::ControlPlane;

#[test]
fn a_folder_brings_its_objects_back_with_fresh_credentials() {
    let folder = tempfile::Builder::new().prefix("it's a: folder").tempdir().unwrap();
    let start = || ControlPlane::builder().directory(folder.path()).start();
    let first = start().unwrap();
    first.kubectl().run(["create", "configmap", "kept", "--from-literal=a=b"]).unwrap();
    let old_token = first.kubectl().run(["config", "view", "--raw", "-o", "jsonpath={..token}"]).unwrap();
    let exported = first.export_kubeconfig().unwrap();
    assert_eq!(fs::metadata(&exported).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(start().err().unwrap().to_string().contains("another control plane is running"));

    let address = first.url().replace("https://", "");
    drop(first);
    assert!(!exported.exists() && TcpStream::connect(address).is_err());

    let second = start().unwrap();
    assert_eq!(second.kubectl().run(["get", "configmap", "kept", "-o", "jsonpath={.data.a}"]).unwrap(), "b");
    let refused = second.kubectl().run(["get", "--raw", "/api", "--token", &old_token]).unwrap_err();
    assert!(refused.to_string().contains("logged in"), "{refused}");
}

#[test]
fn a_folder_of_someone_elses_or_of_a_later_format_is_left_untouched() {
    for (file, cause) in [("kubeconfig", "did not make"), ("lookout-format", "has format \"2\"")] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(file), "2").unwrap();
        let error = ControlPlane::builder().directory(folder.path()).start().err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(fs::read_to_string(folder.path().join(file)).unwrap(), "2");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_server_that_will_not_start_is_reported_with_its_log() {
    let error = ControlPlane::builder().api_server_flag("--no-such-flag").start().err().unwrap().to_string();
    assert!(error.starts_with("kube-apiserver has ended") && error.contains("--no-such-flag"), "{error}");
}

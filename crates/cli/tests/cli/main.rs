//! The `lookout` binary, run as a user runs it.

mod completions;
mod decode;
mod dev;
mod errors;
mod faults;
mod kubeconfigs;
mod manifests;
mod memory;
mod network;
mod process;
mod replicas;
mod run;
mod watch;
mod workload;

use std::sync::LazyLock;

use kube_lookout_testkit::ControlPlane;

static CLUSTER: LazyLock<ControlPlane> = LazyLock::new(|| ControlPlane::builder().start().unwrap());

//! Real Kubernetes for tests, with no conda, Go, Docker or root.
//!
//! - [`ControlPlane`] runs etcd and kube-apiserver on loopback, and [`Kubectl`] is the real kubectl for it.
//! - [`SimulatedNodes`] play the kubelet's part, and [`SimulatedMetrics`] that of a metrics server.
//! - [`proxy`] stands between a client and the server, and breaks requests on cue.
//! - [`WebhookHost`] leads the server to an operator's webhooks.
//! - [`Differential`] plays one scenario on two clusters, such as one that has the [`Upstream`] controllers.
//! - [`simulation`] finds an operator's crash and race bugs, on an API server in memory and a simulated clock.
//! - [`CrashCheck`] kills an operator at each of its writes, and compares the outcomes.
//! - [`server`] is an API server in memory, and [`Fixture`] calls a reconciler on a few objects in one.
//! - [`script`] lets a test answer an informer's requests itself, for what a real server will not do on cue.
//!
//! ```no_run
//! use std::sync::LazyLock;
//! use kube_lookout_testkit::ControlPlane;
//!
//! // One for all the tests. Its processes and files go when the test binary ends, however it ends.
//! static CLUSTER: LazyLock<ControlPlane> = LazyLock::new(|| ControlPlane::builder().start().unwrap());
//!
//! # async fn example() -> Result<(), kube_lookout_testkit::Error> {
//! let kubectl = CLUSTER.kubectl().in_new_namespace()?;
//! kubectl.run(["create", "configmap", "settings"])?;
//! let client = CLUSTER.client().await?;
//! # Ok(()) }
//! ```

mod binaries;
mod control_plane;
mod crash;
mod differential;
mod error;
mod fixture;
mod kubectl;
mod metrics;
mod nodes;
pub mod proxy;
pub mod script;
pub mod server;
pub mod simulation;
mod snapshot;
mod tls;
mod wait;
mod webhooks;

pub use binaries::Binaries;
pub use control_plane::{Backup, Builder, ControlPlane, Upstream};
pub use crash::CrashCheck;
pub use differential::Differential;
pub use error::Error;
pub use fixture::Fixture;
pub use kubectl::Kubectl;
pub use metrics::SimulatedMetrics;
pub use nodes::SimulatedNodes;
pub use wait::eventually;
pub use webhooks::{InstalledWebhooks, WebhookHost};

type Result<T> = std::result::Result<T, Error>;

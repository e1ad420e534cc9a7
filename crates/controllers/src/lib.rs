//! Kubernetes controllers, built on the public API of [`kube_lookout`].
//!
//! ```no_run
//! use kube_lookout::{Informers, client::Connect};
//! use kube_lookout_controllers::Selection;
//!
//! # async fn example() -> anyhow::Result<()> {
//! let client = Connect::default().connect().await?;
//! let informers = Informers::new(client.clone());
//! let selection: Selection = "*,scheduler".parse()?;
//! selection.run(client, informers, std::future::pending()).await?;
//! # Ok(()) }
//! ```

mod cluster;
mod quantity;
mod registry;
mod workloads;
mod write;

pub use registry::{CONTROLLERS, Registration, RunError, Selection, SelectionError};

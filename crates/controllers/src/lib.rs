//! Kubernetes controllers, built on the public API of [`kube_lookout`].
//!
//! ```no_run
//! use kube_lookout::Manager;
//! use kube_lookout_controllers::Selection;
//!
//! # async fn example() -> anyhow::Result<()> {
//! let manager = Manager::builder("my-controllers").build().await?;
//! "*,scheduler".parse::<Selection>()?.add_to(&manager);
//! manager.run().await?;
//! # Ok(()) }
//! ```

mod cluster;
mod quantity;
mod registry;
mod workloads;

pub use registry::{CONTROLLERS, Registration, Selection, SelectionError};

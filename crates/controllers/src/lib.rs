//! Kubernetes controllers, built on the public API of [`kube_lookout`].
//!
//! ```no_run
//! use kube_lookout::Manager;
//! use kube_lookout_controllers::{Config, Selection};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let manager = Manager::builder("my-controllers").build().await?;
//! "*,scheduler".parse::<Selection>()?.add_to(&manager, &Config::default())?;
//! manager.run().await?;
//! # Ok(()) }
//! ```

mod cluster;
mod config;
mod definition;
mod deletion;
mod kinds;
pub mod kubevirt;
mod lenient;
mod multicluster;
mod network;
mod number;
mod outcome;
mod quantity;
mod registry;
mod resources;
mod selection;
mod setting;
mod simulated;
mod workloads;

pub use cluster::volumes::{Provisioner, VolumeRequest};
pub use config::{Config, ConfigError};
pub use ipnet::IpNet;
pub use multicluster::syncer;
pub use network::route::{Hop, Route, RouteProvider, RouteRequest};
pub use network::service_lb::{BackendNode, LoadBalancerProvider, LoadBalancerRequest, Targets};
pub use outcome::ProviderError;
pub use registry::{CONTROLLERS, Permission, Registration};
pub use selection::{Selection, SelectionError, StartError};
pub use setting::{Setting, parse_duration};
pub use simulated::cluster_controllers;

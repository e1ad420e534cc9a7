//! Kubernetes informers and controllers, on a cache that keeps objects as packed wire bytes.
//!
//! Data flows one way, through one module a stage:
//!
//! | Stage | Job |
//! |---|---|
//! | [`client`], [`source`] | Reach a cluster, and give the bytes of lists and watches |
//! | reflector | List, watch, resume, relist and back off |
//! | [`cache`] | Keep each [`Object`] packed, and decode it into whatever type a reader asks for |
//! | [`informer`] | Share one watch among any number of readers, indexes and subscribers |
//! | [`queue`] | Hand keys to workers, one at a time, with delays and retries |
//! | key | Decide when each key is reconciled, given its events and its own writes |
//! | [`context`] | Give a reconciler reads that subscribe, and writes that it sees at once |
//! | [`controller`] | Run a reconcile function for each key that needs it |
//! | [`election`] | Choose the replica that acts, for the cluster or for each shard |
//! | [`webhook`], [`admin`] | Serve admission and conversion; serve metrics, health and the inspector |
//! | [`fleet`] | Do the same across many clusters |
//! | [`manager`] | Run all of these together |
//!
//! To write an operator, begin at [`Manager`]. The lower stages can also be used alone:
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_lookout::{Event, Informers, Scope};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let informers = Informers::new(kube_lookout::client::Connect::default().connect().await?);
//! let pods = informers.get::<Pod>(Scope::all_namespaces().labels("app=web")?);
//! let mut events = pods.subscribe();
//! while let Some(event) = events.next().await {
//!     if let Event::Added(pod) = event {
//!         println!("{} runs {:?}", pod.name(), pod.decode()?.spec);
//!     }
//! }
//! # Ok(()) }
//! ```

#![warn(missing_debug_implementations)]

pub mod admin;
mod backoff;
mod bucket;
pub mod cache;
pub mod client;
pub mod clock;
mod cluster;
pub mod context;
pub mod controller;
mod debug;
pub mod election;
pub mod events;
pub mod fleet;
#[doc(hidden)]
pub mod hash;
pub mod informer;
mod key;
mod lease_term;
mod listener;
pub mod manager;
pub mod queue;
mod reflector;
mod report;
mod resource;
mod scope;
pub mod selector;
mod share;
pub mod source;
mod watch;
pub mod webhook;

pub use backoff::Backoff;
pub use bucket::TokenBucket;
pub use kube_lookout_wire::PathError;
pub use report::report;
pub use resource::ResourceType;
pub use scope::{NamespaceSet, Scope};
#[doc(no_inline)]
pub use {
    cache::{Object, ObjectKey, Query},
    context::Context,
    controller::{Action, Controller},
    informer::{Event, Informer, Informers},
    manager::Manager,
};

//! Runs a reconcile function for each key that needs it.

mod action;
mod builder;
mod engine;
pub(crate) mod error;
mod failure;
mod finalizers;
mod gate;
pub(crate) mod journal;
mod lifecycle;
pub(crate) mod monitor;
mod settings;
mod start;
mod trigger;
mod wiring;

pub use self::action::{Action, Cleanup, Retry};
pub use self::builder::Controller;
pub use self::failure::Failure;
pub(crate) use self::settings::Placement;
pub(crate) use self::start::{Runnable, sync};
pub use self::trigger::Trigger;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a reconciler may fail with: any error, an `anyhow::Error`, or a string. Every such type has this trait already.
pub trait ReconcileError: Into<BoxError> + Send + 'static {}

impl<E: Into<BoxError> + Send + 'static> ReconcileError for E {}

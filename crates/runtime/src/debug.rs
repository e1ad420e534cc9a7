//! `Debug` for the handles and builders, so that a type which holds one can derive it. They show only their names: what
//! they hold is closures, locks, or objects that may be secret.

use std::fmt;
use std::hash::Hash;

use crate::{admin, context, controller, events, fleet, informer, manager, queue, source, webhook};

macro_rules! by_name {
    ($($module:ident::$name:ident $(<$($parameter:tt),*>)? $(where [$($bound:tt)*])?),* $(,)?) => {$(
        impl$(<$($parameter),*>)? fmt::Debug for $module::$name$(<$($parameter),*>)? $(where $($bound)*)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

by_name! {
    admin::Admin,
    context::Applying<K>,
    context::Context<T, S>,
    context::Deleting,
    context::Manifest<T>,
    context::Patching<K>,
    context::Target<T>,
    context::Updating<'a, K>,
    controller::Controller<T, S, E, K>,
    controller::Trigger<K, O>,
    events::Recorder,
    fleet::Enrolment,
    fleet::Fleet,
    fleet::FleetInformer<T>,
    informer::Handlers<T>,
    informer::Index<T, K>,
    informer::Informer<T>,
    informer::Informers,
    informer::Latest<T>,
    informer::Registration,
    informer::SelectorIndex<T>,
    informer::Subscription<T>,
    manager::Builder,
    manager::Manager,
    queue::Job<'a, K> where [K: Hash + Eq + Clone],
    queue::WorkQueue<K>,
    source::Response,
    webhook::Admission<T>,
    webhook::Conversions,
    webhook::WebhookServer,
    webhook::Webhooks,
}

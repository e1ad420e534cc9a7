//! Sees every panic on a simulation's thread, including those that the runtime or tokio catch.

use std::cell::RefCell;
use std::sync::{Arc, Once, Weak};

use super::checks::{Check, Violation};
use super::world::World;

thread_local! {
    static RUNNING: RefCell<Weak<World>> = const { RefCell::new(Weak::new()) };
}

/// Until this is dropped, a panic on this thread fails the run and prints nothing.
pub(super) struct Capture;

impl Capture {
    pub(super) fn begin(world: &Arc<World>) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let previous = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                let Some(world) = RUNNING.try_with(|running| running.borrow().upgrade()).ok().flatten() else {
                    return previous(panic);
                };
                let place = panic.location().map(|location| format!(" at {location}")).unwrap_or_default();
                let message = panic.payload_as_str().unwrap_or("no message");
                world.fail(Violation::new(Check::Panic, format!("a panic{place}: {message}")));
            }));
        });
        RUNNING.set(Arc::downgrade(world));
        Self
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        RUNNING.take();
    }
}

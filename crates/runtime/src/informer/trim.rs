//! Gives memory back to the system after many objects have gone.
//!
//! An allocator can return only whole pages, and a few scattered survivors keep most of a cache's pages in use. glibc
//! does not even return free pages by itself, unless they are at the top of a heap.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::shared::Shared;

const FEWEST_OBJECTS: usize = 1024;
/// Time for subscribers to let go of the objects. It also keeps trims this far apart.
const DELAY: Duration = Duration::from_secs(1);
/// A cache that has shrunk this many times over has its survivors moved together.
const SPARSE: usize = 8;

/// A thread is waiting exactly while this is not empty.
static DUE: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

#[derive(Default)]
pub(super) struct Trimmer {
    removed: usize,
    most_objects: usize,
}

impl Trimmer {
    /// Asks for a trim once a quarter as many objects have gone as remain. A simulation has no other thread for it.
    pub(super) fn count(&mut self, removed: usize, remaining: usize, informer: &Arc<Shared>) {
        (self.removed, self.most_objects) = (self.removed + removed, self.most_objects.max(remaining));
        if self.removed >= FEWEST_OBJECTS.max(remaining / 4) && !crate::clock::is_simulated() {
            self.removed = 0;
            let mut due = DUE.lock();
            if !due.is_empty() || std::thread::Builder::new().spawn(trim_later).is_ok() {
                due.push(Arc::downgrade(informer));
            }
        }
    }
}

fn trim_later() {
    std::thread::sleep(DELAY);
    let due = std::mem::take(&mut *DUE.lock());
    due.iter().filter_map(Weak::upgrade).for_each(|informer| tidy(&informer));
    trim();
}

fn tidy(informer: &Shared) {
    let (remaining, mut trimmer) = (informer.store.read().len(), informer.trimmer.lock());
    let is_sparse = remaining * SPARSE < trimmer.most_objects;
    if is_sparse {
        trimmer.most_objects = remaining;
    }
    drop(trimmer);

    let maker = &informer.maker;
    if is_sparse {
        let survivors: Vec<_> = informer.store.read().entries().cloned().collect();
        maker.lock().forget();
        let copies: Vec<_> = survivors.iter().filter_map(|entry| maker.lock().copy(entry)).collect();
        informer.store.write().relocate(copies);
    }
    // Each of its weak references keeps an allocation alive.
    maker.lock().sweep();
}

#[allow(unsafe_code, reason = "without it, deleting 99% of a cache returns almost none of its memory")]
fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is its signature, and it has no preconditions. Under another allocator it does nothing.
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

//! Gives memory back to the system after many objects have gone.
//!
//! glibc returns only the top of a heap by itself, so a few survivors would keep all of a cache's pages resident.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const FEWEST_OBJECTS: usize = 1024;
/// Time for subscribers to let go of the objects. It also keeps trims this far apart.
const DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Trimmer {
    removed: usize,
}

impl Trimmer {
    /// Asks for a trim once a quarter as many objects have gone as remain.
    pub(crate) fn count(&mut self, removed: usize, remaining: usize) {
        static IS_DUE: AtomicBool = AtomicBool::new(false);
        self.removed += removed;
        if self.removed < FEWEST_OBJECTS.max(remaining / 4) {
            return;
        }
        self.removed = 0;
        let trim_later = || {
            std::thread::sleep(DELAY);
            IS_DUE.store(false, Ordering::Relaxed);
            trim();
        };
        if !IS_DUE.swap(true, Ordering::Relaxed) && std::thread::Builder::new().spawn(trim_later).is_err() {
            IS_DUE.store(false, Ordering::Relaxed);
        }
    }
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

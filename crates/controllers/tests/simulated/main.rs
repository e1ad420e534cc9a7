//! Lookout's own operators and controllers in the simulator. CI runs a few seeds of each; `LOOKOUT_SEEDS` runs more.

mod built_in;
mod cluster;
mod examples;
#[allow(dead_code, reason = "the tests on a real server use the rest")]
#[path = "../controllers/objects.rs"]
mod objects;
mod storage;

//! The code of the last release. `.ci/compatibility` fills in its blocks, and adds its examples.

// Most of it is only compiled. A warning is no break, so an item may be deprecated.
#![allow(dead_code, deprecated, unused_imports, unused_variables)]

mod examples;
mod informers;
mod kubevirt;
mod many_clusters;
mod migration;
mod production;
mod readme;
mod testing;
mod tutorial;

//! The simulator through its public API.

mod bugs;
mod explorer;
mod replay;
mod store;

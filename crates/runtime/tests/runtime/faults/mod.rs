//! Faults between an informer and a real server. After each, the cache and its events both equal a direct list.

mod access;
mod connections;
mod history;
mod lists;

//! Objects as they are kept: a small header, and the server's bytes, packed.
//!
//! Reading has a price, in three steps. The header of an [`Object`] is free. A [view](Object::view) pays for the
//! fields that it names. A [whole object](Object::decode) pays for all, and if it is read again, is kept in a cache of
//! bounded size.

mod common;
mod condition_times;
mod decoded;
mod entry;
mod index;
mod key;
mod object;
mod owners;
mod postings;
mod query;
mod selectors;
mod store;

pub use common::{Labels, OwnerRef};
pub(crate) use decoded::DecodedCache;
pub(crate) use entry::{Entry, EntryMaker, Origin};
pub(crate) use index::{CustomIndex, Index as StoreIndex, read_isolated};
pub use key::ObjectKey;
pub use object::{DecodeError, Object};
pub(crate) use owners::OwnerIndex;
pub(crate) use postings::{Postings, Slot, Slots};
pub use query::Query;
pub(crate) use selectors::{SelectorTable, Selectors};
pub(crate) use store::{Change, IndexId, Progress, Store};

/// A version's place among those of its resource. Those of an extension server may be anything, and then have none.
pub(crate) fn ordinal(version: &str) -> Option<u128> {
    version.parse().ok().filter(|_| !version.starts_with(['0', '+']))
}

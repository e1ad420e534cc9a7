//! Objects as they are kept: a small header, and the server's bytes, packed.
//!
//! Reading has a price, in three steps. The header of an [`Object`] is free. A [view](Object::view) pays for the
//! fields that it names. A [whole object](Object::decode) pays for all, and if it is read again, is kept in a cache of
//! bounded size.

mod common;
mod decoded;
mod entry;
mod index;
mod key;
mod object;
mod postings;
mod query;
mod selectors;
mod store;

pub use common::{Labels, OwnerRef};
pub(crate) use decoded::DecodedCache;
pub(crate) use entry::{Entry, EntryMaker, Origin};
pub(crate) use index::{CustomIndex, Index as StoreIndex};
pub use key::ObjectKey;
pub use object::{DecodeError, Object};
pub use query::Query;
pub(crate) use selectors::Selectors;
pub(crate) use store::{Change, IndexId, Store};

//! JSON: finding where a value ends, and presenting an object just as its protobuf form is presented.

mod extent;
mod locate;
mod member;
mod object;

pub(crate) use extent::Extent;
pub(crate) use member::decode_member;
pub(crate) use object::decode;

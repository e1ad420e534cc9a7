// BLOCK docs/tutorial.md 4

pub(crate) use operator::{Website, WebsiteStatus, reconcile};

//! Turns the bytes of a frame or list item into what a sink is given.

use std::collections::BTreeMap;

use kube_lookout_wire::{Encoding, Kind, ManagedFields, RawObject, Scratch, Transform};
use serde::Deserialize;

use super::Received;
use crate::source::SourceError;

pub(super) struct Intake {
    pub(super) kind: Kind,
    transform: Transform,
    scratch: Scratch,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Bookmark {
    pub(super) resource_version: String,
    annotations: BTreeMap<String, String>,
}

impl Intake {
    pub(super) fn new(kind: Kind, transform: Transform) -> Self {
        Self { kind, transform, scratch: Default::default() }
    }

    pub(super) fn receive<'a>(&'a mut self, sent: RawObject<'a>) -> Result<Received<'a>, SourceError> {
        let kind = &self.kind;
        let object = self.transform.apply(kind, sent, &mut self.scratch);
        let received = object.and_then(|object| Ok(Received { object, metadata: kind.scan(object)? }));
        let received = received.inspect_err(|error| {
            if sent.encoding == Encoding::Protobuf && error.needs_json() {
                tracing::info!(%kind, %error, "switching to JSON, so that no field is lost");
            }
        })?;
        if received.metadata.name.is_empty() {
            return Err(SourceError::Protocol("the server sent an object with no name".into()));
        }
        Ok(received)
    }

    pub(super) fn bookmark(&self, object: RawObject<'_>) -> Result<Bookmark, SourceError> {
        #[derive(Deserialize)]
        struct Marked {
            metadata: Bookmark,
        }
        Ok(self.kind.decode::<Marked>(object, ManagedFields::Skip)?.metadata)
    }
}

impl Bookmark {
    pub(super) fn ends_list(&self) -> bool {
        self.annotations.get("k8s.io/initial-events-end").is_some_and(|value| value == "true")
    }
}

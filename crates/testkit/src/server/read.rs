//! Get and list.

use std::ops::Bound;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

use super::call::Call;
use super::checks::Errors;
use super::failure::{Failure, Result};
use super::json::Json;
use super::reply::Reply;
use super::request::StaleAt;
use super::selection::Selection;
use super::store::{Store, Stored};

/// Where the next page of a list begins.
struct ContinueToken {
    revision: u64,
    last_key: String,
}

impl Call<'_> {
    /// The object of the path, at the version of the path.
    pub(super) async fn get(&self) -> Result<Arc<Stored>> {
        let stored = {
            let store = &self.server.state().store;
            match self.revision_to_read(store)? {
                revision if revision == store.revision() => store.get(&self.id()).cloned(),
                revision => {
                    let key = format!("{}/{}", self.info.namespace, self.info.name);
                    store.snapshot(&self.collection(), revision).remove(&key)
                }
            }
        };
        self.present(stored.ok_or_else(|| self.resource.not_found(&self.info.name))?).await
    }

    pub(super) async fn list(&self) -> Result<Response<Reply>> {
        let (items, metadata) = self.page().await?;
        Ok(self.list_reply(&items, &metadata))
    }

    /// The objects of one page, and the metadata of the list.
    pub(super) async fn page(&self) -> Result<(Vec<Arc<Stored>>, Value)> {
        self.check_list_options()?;
        let selection = Selection::parse(self.info, &self.resource)?;
        let token = ContinueToken::parse(self.info.parameter("continue"))?;
        // The real server answers `resourceVersion=0` from its watch cache, which does not page.
        let is_paged = token.is_some() || self.info.parameter("resourceVersion") != "0";
        let limit = self.info.number::<i64>("limit")?.filter(|limit| *limit > 0 && is_paged);
        let (revision, snapshot) = {
            let store = &self.server.state().store;
            let revision = self.revision_to_list(store, token.as_ref(), limit.is_some())?;
            (revision, store.snapshot(&self.collection(), revision))
        };

        let start = token.map_or(Bound::Unbounded, |token| Bound::Excluded(token.last_key));
        let mut rest = snapshot.range((start, Bound::Unbounded));
        let mut metadata = json!({"resourceVersion": revision.to_string()});
        let mut items = Vec::new();
        while let Some((key, stored)) = rest.next() {
            if !selection.may_match(&stored.value) {
                continue;
            }
            items.extend(Some(self.present(stored.clone()).await?).filter(|item| selection.matches(&item.value)));
            if limit == Some(items.len() as i64) {
                let remaining = rest.count();
                if remaining > 0 {
                    metadata.set("continue", ContinueToken { revision, last_key: key.clone() }.encode());
                    metadata.set("remainingItemCount", selection.selects_everything().then_some(remaining));
                }
                break;
            }
        }
        Ok((items, metadata))
    }

    pub(super) fn list_reply(&self, items: &[Arc<Stored>], metadata: &Value) -> Response<Reply> {
        let (kind, api_version) = match self.is_metadata_only {
            true => ("PartialObjectMetadataList", "meta.k8s.io/v1"),
            false => (&*self.resource.list_kind, &*self.resource.api_version),
        };
        let head = format!(r#"{{"kind":{kind:?},"apiVersion":{api_version:?},"metadata":{metadata},"items":"#);
        let mut body = head.into_bytes();
        for (position, item) in items.iter().enumerate() {
            body.push(if position == 0 { b'[' } else { b',' });
            if self.resource.is_built_in() && !self.is_metadata_only {
                body.push(b'{');
                body.extend_from_slice(item.json_after_type());
            } else {
                body.extend_from_slice(&render(item, self.is_metadata_only));
            }
        }
        body.extend_from_slice(match items {
            [] if self.is_metadata_only => b"null}",
            [] => b"[]}",
            _ => b"]}",
        });
        Reply::Whole(body.into()).with_code(200)
    }

    /// The newest, unless the request allows a stale answer and is to get one.
    pub(super) fn revision_to_read(&self, store: &Store) -> Result<u64> {
        let current = store.revision();
        match (self.info.number::<u64>("resourceVersion")?, self.head.extensions.get()) {
            (Some(0), Some(StaleAt(stale))) => Ok((*stale).clamp(store.oldest_revision(), current)),
            (Some(asked), _) if asked > current => {
                let message = format!("Timeout: Too large resource version: {asked}, current: {current}");
                let failure = Failure::new(504, "Timeout", message).retry_after(1);
                Err(failure.with_cause("ResourceVersionTooLarge", "Too large resource version", ""))
            }
            _ => Ok(current),
        }
    }

    fn revision_to_list(&self, store: &Store, token: Option<&ContinueToken>, has_limit: bool) -> Result<u64> {
        let asked = self.info.number::<u64>("resourceVersion")?.filter(|asked| *asked > 0);
        let newest = self.revision_to_read(store)?;
        let is_exact = match self.info.parameter("resourceVersionMatch") {
            "" => has_limit,
            rule => rule == "Exact",
        };
        match (token, asked) {
            (Some(_), Some(_)) => {
                Err(Failure::bad_request("specifying resource version is not allowed when using continue"))
            }
            (Some(token), None) if token.revision < store.oldest_revision() => {
                Err(Failure::expired("The provided continue parameter is too old to display a consistent list result."))
            }
            (Some(token), None) if token.revision > store.revision() => {
                Err(Failure::bad_request("the continue token is of a later revision"))
            }
            (Some(token), None) => Ok(token.revision),
            (None, Some(asked)) if is_exact && asked < store.oldest_revision() => {
                Err(Failure::expired("The resourceVersion for the provided list is too old."))
            }
            (None, Some(asked)) if is_exact => Ok(asked),
            (None, _) => Ok(newest),
        }
    }

    fn check_list_options(&self) -> Result<()> {
        const MATCH: &str = "resourceVersionMatch";
        let mut errors = Errors::default();
        let rule = self.info.parameter(MATCH);
        let version = self.info.parameter("resourceVersion");
        if !rule.is_empty() {
            if version.is_empty() {
                errors.forbidden(MATCH, "resourceVersionMatch is forbidden unless resourceVersion is provided");
            }
            if !self.info.parameter("continue").is_empty() {
                errors.forbidden(MATCH, "resourceVersionMatch is forbidden when continue is provided");
            }
            errors.one_of(MATCH, &rule.into(), &["Exact", "NotOlderThan", ""]);
            if rule == "Exact" && version == "0" {
                errors.forbidden(MATCH, "resourceVersionMatch \"exact\" is forbidden for resourceVersion \"0\"");
            }
        }
        if self.info.flag("sendInitialEvents").is_some() {
            errors.forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list");
        }
        errors.of_options("ListOptions")
    }
}

/// An object on its own, as in a reply or a watch event.
pub(super) fn render(object: &Stored, is_metadata_only: bool) -> Bytes {
    if !is_metadata_only {
        return object.json().clone();
    }
    let metadata = &object.value["metadata"];
    format!(r#"{{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{metadata}}}"#).into()
}

impl ContinueToken {
    fn parse(token: &str) -> Result<Option<Self>> {
        let decode = || {
            let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
            let (revision, last_key) = text.split_once(' ')?;
            Some(Self { revision: revision.parse().ok()?, last_key: last_key.into() })
        };
        let invalid = || Failure::bad_request("invalid continue token: this server did not issue it");
        (!token.is_empty()).then(|| decode().ok_or_else(invalid)).transpose()
    }

    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(format!("{} {}", self.revision, self.last_key))
    }
}

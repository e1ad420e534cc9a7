use std::fmt::Write;

use futures::future::BoxFuture;

use super::sender::SendOnce;
use super::transport::{self, escape};
use super::{Installation, installation};
use crate::ResourceType;
use crate::source::{Encoding, Request, Response, Source, SourceError, Verb};

impl Source for kube::Client {
    fn open(&self, request: Request) -> BoxFuture<'_, Result<Response, SourceError>> {
        Box::pin(async move {
            let uri = format!("{}?{}", path(&request.resource, request.namespace.as_deref(), &[])?, query(&request));
            transport::send(self, transport::get(&uri, &accept(&request)).extension(SendOnce), Vec::new()).await
        })
    }

    fn is_uninstalled<'a>(&'a self, resource: &'a ResourceType) -> BoxFuture<'a, bool> {
        Box::pin(async { installation(self, resource).await == Installation::Uninstalled })
    }
}

fn accept(request: &Request) -> String {
    let conversion = match request.verb {
        _ if !request.metadata_only => "",
        Verb::List { .. } => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        _ => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    };
    let (preferred, json) = (request.encoding.media_type(), Encoding::Json.media_type());
    let mut offers = vec![format!("{preferred}{conversion}"), format!("{json}{conversion}"), json.into()];
    offers.dedup();
    offers.join(",")
}

/// `rest` follows the name of the resource: that of an object, and of a subresource.
pub(crate) fn path(resource: &ResourceType, namespace: Option<&str>, rest: &[&str]) -> Result<String, SourceError> {
    let api = resource.api();
    let mut segments = if api.group.is_empty() { vec!["api"] } else { vec!["apis", &api.group] };
    segments.push(&api.version);
    segments.extend(namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]));
    segments.push(&api.plural);
    segments.extend(rest);
    match segments.iter().find(|segment| !is_path_segment(segment)) {
        Some(segment) => {
            Err(SourceError::status(400, &format!("{segment:?} cannot be the name of a namespace, resource or object")))
        }
        None => Ok(segments.iter().fold(String::with_capacity(128), |mut path, segment| {
            _ = write!(path, "/{}", escape(segment));
            path
        })),
    }
}

/// The server unescapes a path before it splits it, so escaping cannot keep the others in their place.
pub(crate) fn is_path_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

fn query(request: &Request) -> String {
    let mut query = String::new();
    let mut add = |name: &str, value: &dyn ToString| {
        let value = value.to_string();
        if !value.is_empty() {
            _ = write!(query, "{}{name}={}", if query.is_empty() { "" } else { "&" }, escape(&value));
        }
    };
    if let Verb::Watch { timeout, .. } | Verb::StreamList { timeout } = &request.verb {
        add("watch", &true);
        add("allowWatchBookmarks", &true);
        add("timeoutSeconds", &timeout.as_secs());
    }
    match &request.verb {
        Verb::StreamList { .. } => {
            add("sendInitialEvents", &true);
            add("resourceVersionMatch", &"NotOlderThan");
        }
        Verb::List { limit, continue_token } => {
            limit.inspect(|limit| add("limit", limit));
            continue_token.as_ref().inspect(|token| add("continue", token));
        }
        Verb::Watch { after, .. } => add("resourceVersion", after),
    }
    add("labelSelector", &request.labels);
    add("fieldSelector", &request.fields);
    query
}

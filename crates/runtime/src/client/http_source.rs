use std::fmt::Write;

use futures::future::BoxFuture;

use super::Discovery;
use super::sender::SendOnce;
use super::transport::{self, escape};
use crate::ResourceType;
use crate::source::{Encoding, Request, Response, Source, SourceError, Verb};

impl Source for kube::Client {
    fn open(&self, request: Request) -> BoxFuture<'_, Result<Response, SourceError>> {
        Box::pin(async move {
            let uri = format!("{}?{}", path(&request)?, query(&request));
            transport::send(self, transport::get(&uri, &accept(&request)).extension(SendOnce)).await
        })
    }

    fn is_uninstalled<'a>(&'a self, resource: &'a ResourceType) -> BoxFuture<'a, bool> {
        Box::pin(async { Discovery::fetch(self).await.is_ok_and(|served| served.lacks(resource)) })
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

fn path(request: &Request) -> Result<String, SourceError> {
    let api = request.resource.api();
    let mut segments = if api.group.is_empty() { vec!["api"] } else { vec!["apis", &api.group] };
    segments.push(&api.version);
    segments.extend(request.namespace.iter().flat_map(|namespace| ["namespaces", namespace]));
    segments.push(&api.plural);
    // The server unescapes a path before it splits it, so escaping cannot keep these in their place.
    match segments.iter().find(|segment| matches!(**segment, "" | "." | "..") || segment.contains('/')) {
        Some(segment) => {
            Err(SourceError::status(400, &format!("{segment:?} cannot be the name of a namespace or resource")))
        }
        None => Ok(segments.iter().map(|segment| format!("/{}", escape(segment))).collect()),
    }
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

//! Reads a list, page by page.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use kube_lookout_wire::{Kind, ListDecoder, ListEnd, RawObject};
use tokio::time::timeout;

use crate::source::{Request, Response, Source, SourceError, Verb};

/// For the headers of a list. The server gives up on one after a minute itself.
const LIST_DEADLINE: Duration = Duration::from_secs(70);
/// For any other headers, and for each next piece of a list.
pub(super) const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
pub(crate) const PAGE_SIZE: u32 = 500;

type Result<T> = std::result::Result<T, SourceError>;

/// Gives the version of the list.
pub(crate) async fn read_list(
    source: &dyn Source,
    request: &Request,
    limit: Option<u32>,
    mut take: impl FnMut(RawObject<'_>) -> Result<()>,
) -> Result<String> {
    let (kind, mut continue_token) = (request.resource.wire_kind(request.metadata_only), None);
    let mut tokens = HashSet::new();
    loop {
        let page = Request { verb: Verb::List { limit, continue_token: continue_token.clone() }, ..request.clone() };
        let end = read_page(within(LIST_DEADLINE, source.open(page)).await??, &kind, &mut take).await?;
        if end.continue_token.is_empty() {
            return Ok(end.resource_version);
        }
        if !tokens.insert(end.continue_token.clone()) {
            return Err(SourceError::Protocol("the server sent the same continue token again".into()));
        }
        continue_token = Some(end.continue_token);
    }
}

pub(super) async fn read_page(
    mut response: Response,
    kind: &Kind,
    mut take: impl FnMut(RawObject<'_>) -> Result<()>,
) -> Result<ListEnd> {
    let (mut decoder, _batching) = (ListDecoder::new(kind, response.encoding), response.read_in_batches());
    while let Some(chunk) = within(ANSWER_DEADLINE, response.body.next()).await? {
        decoder.push(&chunk?);
        while let Some(item) = decoder.next_item()? {
            take(item)?;
        }
    }
    Ok(decoder.finish()?)
}

pub(super) async fn within<T>(deadline: Duration, future: impl Future<Output = T>) -> Result<T> {
    timeout(deadline, future).await.map_err(|_| SourceError::Timeout(deadline))
}

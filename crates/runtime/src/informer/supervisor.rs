//! Runs an informer's reflectors: one for the cluster, or one for each namespace that is wanted at the moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{AbortHandle, abortable};
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};

use super::feed::Feed;
use super::shared::Shared;
use super::state::{Health, Part};
use super::{Failure, Informer, State};
use crate::Query;
use crate::reflector::Reflector;
use crate::scope::Namespaces;
use crate::source::{Source, SourceError};

/// What is known of the parts to watch.
#[derive(Default)]
struct Wanted {
    /// `None` until the namespaces have been listed.
    parts: Option<BTreeSet<Part>>,
    /// Why that list may be out of date.
    failure: Option<Failure>,
}

/// `labelled` is the informer of the namespaces that the scope chooses by label, if it does.
pub(super) async fn run(shared: Arc<Shared>, source: Arc<dyn Source>, labelled: Option<Informer<()>>) {
    let resource = &shared.origin.resource;
    if let Err(error) = shared.scope.transform.check(&shared.origin.kind) {
        let cause = SourceError::status(400, &error.to_string());
        let failure = Failure { verb: "list", resource: resource.clone(), namespace: None, cause };
        tracing::error!("{failure}");
        shared.update_health(|health| health.failed(&failure));
        return std::future::pending().await;
    }

    // All in this one task, so a reflector that has been aborted cannot be in the middle of a write.
    let (mut reflectors, mut running) = (FuturesUnordered::new(), BTreeMap::<Part, AbortHandle>::new());
    let mut changes = wanted(&shared.scope.namespaces, labelled);
    loop {
        let Wanted { parts, failure } = tokio::select! {
            biased;
            wanted = changes.next() => match wanted {
                Some(wanted) => wanted,
                None => return,
            },
            Some(_) = reflectors.next() => continue,
        };
        if let Some(parts) = &parts {
            for (part, reflector) in running.extract_if(.., |part, _| !parts.contains(part)) {
                reflector.abort();
                shared.write(&mut Vec::new(), |store, changes| store.forget(&part.unwrap_or_default(), changes));
            }
            for part in parts {
                running.entry(part.clone()).or_insert_with(|| {
                    part.as_ref().inspect(|namespace| shared.store.write().await_list(namespace));
                    let feed = Feed::new(shared.clone(), part.clone());
                    let reflector = Reflector::new(source.clone(), resource.clone(), part.clone(), &shared.scope, feed);
                    let (reflector, handle) = abortable(reflector.run());
                    reflectors.push(reflector);
                    handle
                });
            }
        }
        shared.update_health(|health: &mut Health| health.want(parts, failure.as_ref()));
    }
}

/// Ends only if the informer of namespaces has stopped.
fn wanted(namespaces: &Namespaces, labelled: Option<Informer<()>>) -> BoxStream<'static, Wanted> {
    let fixed = |wanted| stream::iter([wanted]).chain(stream::pending()).boxed();
    match (namespaces, labelled) {
        (_, Some(labelled)) => follow_labels(labelled),
        (Namespaces::Named(names), _) => fixed(Wanted::named(names.clone())),
        (Namespaces::Changing(set), _) => {
            let mut changes = set.changes();
            changes.mark_changed();
            let next = |mut changes: crate::watch::Receiver<BTreeSet<String>>| async {
                changes.changed().await.ok()?;
                let names = changes.borrow_and_update().clone();
                Some((Wanted::named(names), changes))
            };
            stream::unfold(changes, next).boxed()
        }
        _ => fixed(Wanted { parts: Some([None].into()), failure: None }),
    }
}

fn follow_labels(namespaces: Informer<()>) -> BoxStream<'static, Wanted> {
    let mut states = namespaces.shared().state.subscribe();
    states.mark_changed();
    let start = (namespaces.subscribe().resync(super::Resync::NEVER), states, namespaces);
    let wanted = stream::unfold(start, |(mut events, mut states, namespaces)| async {
        tokio::select! {
            biased;
            _ = events.next() => {}
            _ = states.changed() => {}
        }
        while let Some(Some(_)) = events.next().now_or_never() {}
        let (state, listed) = (namespaces.state(), namespaces.list(&Query::all()).ok());
        let parts = listed.map(|listed| listed.iter().map(|namespace| Some(namespace.name().into())).collect());
        let wanted = Wanted { parts, failure: state.failure().cloned() };
        (!matches!(state, State::Stopped)).then_some((wanted, (events, states, namespaces)))
    });
    wanted.boxed()
}

impl Wanted {
    fn named(names: BTreeSet<String>) -> Self {
        Self { parts: Some(names.into_iter().map(Some).collect()), failure: None }
    }
}

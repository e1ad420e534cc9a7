//! Single requests to the API server, each with a deadline.

use std::sync::Arc;
use std::time::Duration;

use kube_lookout_wire::{MAX_OBJECT_BYTES, RawObject};
use tokio_util::sync::CancellationToken;

use super::write::JSON;
use super::{Address, Error, ErrorKind, Outcome, Reply, Result, Write};
use crate::cache::{Entry, EntryMaker, Origin};
use crate::client::{Installation, installation, is_path_segment, is_unserved, path, transport};
use crate::lease_term::LeaseTerm;
use crate::reflector::{Failure, PAGE_SIZE, Received, read_list};
use crate::source::{Encoding, Request, SourceError, Verb};
use crate::{ResourceType, Scope};

/// Longer than the server's own limit of 60 s, which covers its queue and every admission webhook.
pub(crate) const DEADLINE: Duration = Duration::from_secs(65);

#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) client: kube::Client,
    /// Ends every write, once a stopping manager can wait no longer.
    pub(crate) halted: CancellationToken,
}

/// What must show that a resource has gone, beside its absence from discovery.
#[derive(Clone, Copy)]
enum Proof {
    /// Nothing more.
    Discovery,
    /// The absence of its CustomResourceDefinition, unless RBAC forbids reading that.
    DefinitionIfAllowed,
    /// The absence of its CustomResourceDefinition.
    Definition,
}

impl Server {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self { client, halted: CancellationToken::new() }
    }

    /// A request that is still waiting, for the rate limit or to be sent again, is dropped when the lease term ends.
    pub(crate) async fn write(&self, write: &Write, term: &LeaseTerm) -> Outcome {
        if !term.is_sure() {
            return Outcome::Refused(Error::new(ErrorKind::Cancelled, write, term.doubt()));
        }
        let abandoned = |why: String| Outcome::Unknown(Error::new(ErrorKind::NoAnswer, write, why));
        tokio::select! {
            biased;
            () = self.halted.cancelled() => abandoned("the manager has stopped".into()),
            outcome = term.while_sure(self.write_without_lease(write)) => outcome.unwrap_or_else(|| abandoned(term.doubt())),
        }
    }

    pub(crate) async fn write_without_lease(&self, write: &Write) -> Outcome {
        let address = &write.address;
        let answer = self.exchange(write.request()).await;
        Outcome::of(match answer.map_err(|cause| Error::of_request(write, address, cause)) {
            // For a subresource that the kind lacks, the server also says that the object is not found.
            Err(error) if error.is_not_found() && write.subresource.is_some() && self.has_target(write).await => {
                let why = "the object exists, so the server has no such subresource; a CRD must declare it";
                Err(Error::new(ErrorKind::NotServed, write, why))
            }
            Err(error) if !write.may_create() => {
                // A cleanup must be able to end after its kind is uninstalled, and the mistake would only be a leak.
                let is_delete = matches!(write.verb, super::Verb::Delete { .. });
                let proof = if is_delete { Proof::DefinitionIfAllowed } else { Proof::Definition };
                Err(self.unless_uninstalled(error, &address.resource, proof).await)
            }
            answer => answer,
        })
    }

    /// `None` needs proof: the server names the object as not found, or its whole resource is uninstalled. For a kind
    /// that `is_optional`, it is enough that the resource is not served.
    pub(crate) async fn get(&self, address: &Address, is_optional: bool) -> Result<Option<Reply>> {
        // Such a name often comes from a user's spec, and no object can have it.
        if !is_path_segment(address.key.name()) {
            return Ok(None);
        }
        let proof = if is_optional { Proof::Discovery } else { Proof::Definition };
        match self.read(address, None).await {
            Ok(reply) => Ok(Some(reply)),
            Err(error) => match self.unless_uninstalled(error, &address.resource, proof).await {
                error if error.is_not_found() => Ok(None),
                error => Err(error),
            },
        }
    }

    /// Gets an object or one of its subresources. Absence is an error.
    pub(crate) async fn read(&self, address: &Address, subresource: Option<&str>) -> Result<Reply> {
        let Address { resource, key } = address;
        let rest = Vec::from_iter([key.name()].into_iter().chain(subresource));
        let path = path(resource, Some(key.namespace()).filter(|_| resource.is_namespaced()), &rest);
        self.exchange(path.map(|path| (transport::get(&path, JSON), Vec::new()))).await.map_err(|cause| {
            let part = subresource.map(|name| format!("{name} of ")).unwrap_or_default();
            Error::of_request(format_args!("get {part}{address}"), address, cause)
        })
    }

    /// Adds to `entries` what one list has.
    pub(crate) async fn list(
        &self,
        resource: &ResourceType,
        namespace: Option<String>,
        scope: &Scope,
        entries: &mut Vec<Arc<Entry>>,
    ) -> Result<()> {
        let Scope { labels, fields, metadata_only, .. } = scope.clone();
        let whole = Request::new(resource.clone(), Verb::List { limit: None, continue_token: None });
        let request = Request { namespace, labels, fields, metadata_only, encoding: Encoding::Json, ..whole };
        let origin = Origin::uncached(resource.clone(), metadata_only);
        let mut maker = EntryMaker::new(origin.clone());
        let take = |object: RawObject<'_>| {
            entries.push(maker.make(&Received { object, metadata: origin.kind.scan(object)? }));
            Ok(())
        };
        let Err(cause) = read_list(&self.client, &request, Some(PAGE_SIZE), take).await else { return Ok(()) };
        let failure = Failure { verb: "list", resource: request.resource, namespace: request.namespace, cause };
        Err(self.unless_uninstalled(failure.into(), resource, Proof::Definition).await)
    }

    async fn exchange(
        &self,
        request: std::result::Result<(http::request::Builder, Vec<u8>), SourceError>,
    ) -> std::result::Result<Reply, SourceError> {
        let exchange = async {
            let (request, body) = request?;
            let response = transport::send(&self.client, request, body).await?;
            let reply = transport::read_body(response, MAX_OBJECT_BYTES).await?;
            Reply::parse(reply).map_err(|error| SourceError::Protocol(format!("unreadable reply: {error}")))
        };
        tokio::time::timeout(DEADLINE, exchange).await.unwrap_or(Err(SourceError::Timeout(DEADLINE)))
    }

    /// A 404 that names no object means "not found" only with proof that the whole resource has gone.
    async fn unless_uninstalled(&self, error: Error, resource: &ResourceType, proof: Proof) -> Error {
        if error.kind() != ErrorKind::NotServed {
            return error;
        }
        let is_uninstalled = match proof {
            Proof::Discovery => is_unserved(&self.client, resource).await,
            Proof::DefinitionIfAllowed => installation(&self.client, resource).await != Installation::MayExist,
            Proof::Definition => installation(&self.client, resource).await == Installation::Uninstalled,
        };
        if is_uninstalled { error.with_kind(ErrorKind::NotFound) } else { error }
    }

    async fn has_target(&self, Write { address, precondition, .. }: &Write) -> bool {
        let found = self.read(address, None).await;
        found.is_ok_and(|found| precondition.uid().is_none_or(|uid| uid == found.metadata.uid))
    }
}

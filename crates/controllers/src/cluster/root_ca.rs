//! Publishes the API server's authority in every namespace. Pods mount it, and do not start without it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Manifest};
use kube_lookout::{Action, Context, Controller};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use crate::config::{Settings, read_text};
use crate::outcome::unless_terminating;
use crate::setting::Key;

pub(super) const FILE: Key<PathBuf> =
    Key::optional("rootCaFile", "The certificates to publish as kube-root-ca.crt, in place of the kubeconfig's");
const NAME: &str = "kube-root-ca.crt";
const ENTRY: &str = "ca.crt";
const DESCRIPTION_KEY: &str = "kubernetes.io/description";
/// Upstream rewrites a ConfigMap that lacks one.
const DESCRIPTION: &str =
    "The certificates with which a pod can verify the API server at its address within the cluster.";

pub(super) struct Authority {
    pem: String,
    certificates: BTreeSet<Vec<u8>>,
    /// A kubeconfig may know only part of a bundle that is being rotated.
    is_complete: bool,
}

pub(super) fn controller(settings: Settings<'_>) -> anyhow::Result<Option<Controller<Namespace, Authority, Error>>> {
    let (pem, is_complete) = match (settings.given(&FILE), &settings.parts().root_ca) {
        (Some(path), _) => (read_text(&settings.locate(path))?, true),
        (None, Some(pem)) => (pem.clone(), false),
        (None, None) => {
            tracing::warn!("no root CA is known, so {NAME} is not published; set serviceaccount.rootCaFile");
            return Ok(None);
        }
    };
    check(&pem)?;
    let certificates = certificates(&pem);
    let controller = Controller::with_state("root-ca", Authority { pem, certificates, is_complete }, reconcile);
    Ok(Some(controller.sharded().reads::<PartialObjectMeta<ConfigMap>>()))
}

pub(super) fn check(pem: &str) -> anyhow::Result<()> {
    anyhow::ensure!(!certificates(pem).is_empty(), "its root CA has no certificate in PEM form");
    anyhow::ensure!(!pem.contains("PRIVATE KEY"), "its root CA has a private key, which every pod could then read");
    Ok(())
}

fn certificates(pem: &str) -> BTreeSet<Vec<u8>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().map(|der| der.to_vec()).collect()
}

async fn reconcile(namespace: Arc<Namespace>, cx: Context<Namespace, Authority>) -> Result<Action, Error> {
    let (namespace, authority) = (namespace.name_any(), cx.state());
    if !cx.is_in_scope::<ConfigMap>(&namespace) {
        return Ok(Action::done());
    }
    // The metadata tells of each change, and spares a cache of every other ConfigMap's data.
    let stored = match cx.get::<PartialObjectMeta<ConfigMap>>((&namespace, NAME)).await? {
        Some(_) => cx.live().get::<ConfigMap>((&namespace, NAME)).await?,
        None => None,
    };
    match stored {
        Some(stored) if authority.is_in(&stored) => {}
        Some(stored) if !authority.may_replace(&stored) => {
            tracing::warn!(
                namespace,
                "{NAME} lacks the kubeconfig's authority, and is left alone; set serviceaccount.rootCaFile"
            );
        }
        Some(stored) => {
            _ = cx.update(&stored, |it| it.data = Some([(ENTRY.into(), authority.pem.clone())].into())).await?
        }
        None => {
            let metadata = json!({"namespace": namespace, "name": NAME, "annotations": {DESCRIPTION_KEY: DESCRIPTION}});
            let manifest =
                Manifest::<ConfigMap>::partial(json!({"metadata": metadata, "data": {ENTRY: authority.pem}}));
            unless_terminating(cx.create(manifest).await)?;
        }
    }
    Ok(Action::done())
}

impl Authority {
    fn is_in(&self, stored: &ConfigMap) -> bool {
        let found = published_in(stored);
        if self.is_complete { found == self.certificates } else { found.is_superset(&self.certificates) }
    }

    /// A kubeconfig may lead through a proxy, whose authority would be of no use to pods.
    fn may_replace(&self, stored: &ConfigMap) -> bool {
        let was_made_here = stored.annotations().get(DESCRIPTION_KEY).is_some_and(|text| text == DESCRIPTION);
        self.is_complete || was_made_here || published_in(stored).is_empty()
    }
}

fn published_in(stored: &ConfigMap) -> BTreeSet<Vec<u8>> {
    stored.data.as_ref().and_then(|data| data.get(ENTRY)).map(|pem| certificates(pem)).unwrap_or_default()
}

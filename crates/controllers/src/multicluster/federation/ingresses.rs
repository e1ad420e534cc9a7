//! An Ingress goes to one member first. The others follow once that has a static address, which they then share.

use k8s_openapi::api::networking::v1::Ingress;
use kube::ResourceExt;
use kube_lookout::Manager;
use kube_lookout::context::Error;

use super::membership::Member;
use super::{Context, Federated, SETTINGS};
use crate::config::Settings;
use crate::multicluster::{INVENTORY, MAY_READ_KUBECONFIGS, MAY_READ_PROFILES, profile_definition};
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "federated-ingress",
    group: "multicluster",
    summary: "Copies the Ingresses that opt in to the member clusters, behind one address",
    needs_every_namespace: true,
    permissions: &[
        MAY_READ_PROFILES,
        MAY_READ_KUBECONFIGS,
        may(&["patch"], INVENTORY, "clusterprofiles"),
        may(&["get", "list", "watch", "patch"], "networking.k8s.io", "ingresses"),
        may(&["patch"], "networking.k8s.io", "ingresses/status"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[SETTINGS],
    definitions: profile_definition,
    ..Registration::of(add_to)
};

const FIRST: &str = "ingress.federation.kubernetes.io/first-cluster";
const REPORTED_ADDRESS: &str = "ingress.kubernetes.io/static-ip";
const SHARED_ADDRESS: &str = "kubernetes.io/ingress.global-static-ip-name";

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    super::add::<Ingress>(REGISTRATION.name, manager, settings)?;
    super::ingress_uid::add_to(manager, settings)
}

impl Federated for Ingress {
    /// A member's own controller writes annotations too, so these are merged.
    fn shape(copy: &mut Self, wanted: &Self) {
        if !wanted.labels().is_empty() {
            copy.labels_mut().extend(wanted.labels().clone());
        }
        copy.annotations_mut().extend(wanted.annotations().clone());
        // A member fills in its own default class.
        let class = copy.spec.take().and_then(|spec| spec.ingress_class_name);
        copy.spec = wanted.spec.clone();
        copy.spec
            .iter_mut()
            .for_each(|spec| spec.ingress_class_name = spec.ingress_class_name.take().or(class.clone()));
    }

    fn is_due_in(&self, member: &Member) -> bool {
        self.annotations().contains_key(SHARED_ADDRESS) || is_first(self, member)
    }

    async fn coordinate(&self, members: &[Member], cx: &Context<Self>) -> Result<(), Error> {
        let mut ready = members.iter().filter(|member| member.is_ready());
        if !ready.clone().any(|member| self.is_due_in(member))
            && let Some(first) = ready.next()
        {
            cx.update(self, |it| _ = it.annotations_mut().insert(FIRST.into(), first.name())).await?;
        }
        Ok(())
    }

    async fn learn_from(&self, copy: &Self, member: &Member, cx: &Context) -> Result<(), Error> {
        if let Some(address) = copy.annotations().get(REPORTED_ADDRESS).filter(|_| is_first(self, member)) {
            cx.update(self, |it| _ = it.annotations_mut().entry(SHARED_ADDRESS.into()).or_insert(address.clone()))
                .await?;
        }
        if has_address(copy) && !has_address(self) {
            let fill = |it: &mut Self| {
                if !has_address(it) {
                    it.status = copy.status.clone();
                }
            };
            cx.update(self, fill).status().await?;
        }
        Ok(())
    }
}

fn is_first(ingress: &Ingress, member: &Member) -> bool {
    ingress.annotations().get(FIRST).is_some_and(|name| *name == member.name())
}

fn has_address(ingress: &Ingress) -> bool {
    ingress
        .status
        .as_ref()
        .and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref())
        .is_some_and(|it| !it.is_empty())
}

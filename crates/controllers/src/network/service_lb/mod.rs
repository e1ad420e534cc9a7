//! Keeps a load balancer for each Service that asks for one, through a provider.

mod nodes;
mod provider;
mod proxy;
mod relay;

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{LoadBalancerStatus, Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube_lookout::context::{Error, Patch};
use kube_lookout::controller::Trigger;
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, Object, ObjectKey};
use parking_lot::Mutex;
use serde_json::json;

pub use self::provider::{BackendNode, LoadBalancerProvider, LoadBalancerRequest, Targets};
use self::proxy::Proxy;
use self::relay::Limits;
use super::addresses::{Pool, wants_load_balancer};
use super::backends;
use crate::config::Settings;
use crate::kinds::cached;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{FIRST_RETRY, Key, LONGEST_RETRY, SYNC_TIMEOUT, TIMEOUT, WORKERS};
use crate::{ProviderError, lenient};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "service-lb",
    group: "network",
    summary: "Gives each LoadBalancer Service a load balancer, which by default is a TCP proxy",
    needs_every_namespace: true,
    permissions: &[
        may(&["get", "list", "watch", "patch"], "", "services"),
        may(&["patch"], "", "services/status"),
        may(&["list", "watch"], "", "nodes"),
        may(&["list", "watch"], "discovery.k8s.io", "endpointslices"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[
        POOL.setting,
        CONNECTIONS.setting,
        CONNECT_TIMEOUT.setting,
        WORKERS.with_default("1").setting,
        TIMEOUT.setting,
        SYNC_TIMEOUT.setting,
        FIRST_RETRY.with_default("5s").setting,
        LONGEST_RETRY.with_default("5m").setting,
    ]],
    ..Registration::of(add_to)
};

const POOL: Key<Vec<IpNet>> = Key::required("addressPool", "The networks whose addresses the proxy listens on");
const CONNECTIONS: Key<NonZeroUsize> =
    Key::new("maxConnections", "1000", "The most connections to one port; more wait");
const CONNECT_TIMEOUT: Key<Duration> =
    Key::new("connectTimeout", "3s", "How long a backend has before the next is tried");
const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const LONGEST_NAME: usize = 32;

struct State {
    provider: Arc<dyn LoadBalancerProvider>,
    /// By name: a digest of the last request that was met, and its answer.
    ensured: Mutex<HashMap<String, (u64, LoadBalancerStatus)>>,
    /// Those whose last request failed, perhaps for want of something that a deletion frees.
    refused: Mutex<HashSet<ObjectKey>>,
    retry: mpsc::UnboundedSender<ObjectKey>,
}

type Context = kube_lookout::Context<Service, State>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    super::refuse_dry_run(manager)?;
    let provider = match settings.parts().load_balancers.clone() {
        Some(provider) => provider,
        None => {
            let limits =
                Limits { connections: settings.get(&CONNECTIONS)?.get(), connect: settings.get(&CONNECT_TIMEOUT)? };
            Arc::new(Proxy::new(Pool(settings.get(&POOL)?), limits, cached(manager)?))
        }
    };
    let ((retry, retries), targets) = (mpsc::unbounded(), provider.targets());
    let state = State { provider, ensured: Mutex::default(), refused: Mutex::default(), retry };
    let controller = Controller::with_state(REGISTRATION.name, state, reconcile);
    let controller = controller.including_deleting().on_gone(tidy_up).trigger(Trigger::stream(retries));
    manager.add(settings.tune(match targets {
        Targets::Nodes => controller.reads::<Node>(),
        Targets::Endpoints => controller.reads::<EndpointSlice>(),
    })?);
    Ok(())
}

async fn reconcile(service: Arc<Service>, cx: Context) -> anyhow::Result<Action> {
    let (name, is_deleting) = (balancer_name(cx.object().uid()), cx.object().is_deleting());
    if wants_load_balancer(&service) && !is_deleting {
        return ensure(name, set_finalizer(service, true, &cx).await?, &cx).await;
    }
    // The controller of a class may use the same finalizer.
    let has_class = service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_some());
    let is_known =
        cx.state().ensured.lock().contains_key(&name) || cx.state().refused.lock().contains(&cx.object().key());
    if is_known || !has_class && service.finalizers().iter().any(|it| it == FINALIZER) {
        let deleted = cx.state().delete(&name, &service).await;
        deleted.map_err(|error| failure(error, &cx))?;
        cx.record(Event::normal("DeletedLoadBalancer", "deleted its load balancer"));
        // The finalizer goes last, so that a crash leaves no address behind.
        let service = set_status(service, &LoadBalancerStatus::default(), &cx).await?;
        set_finalizer(service, false, &cx).await?;
    }
    Ok(Action::done())
}

async fn ensure(name: String, service: Arc<Service>, cx: &Context) -> anyhow::Result<Action> {
    let (State { provider, ensured, refused, .. }, key) = (cx.state(), cx.object().key());
    let (nodes, endpoints) = match provider.targets() {
        Targets::Nodes => (nodes::read(cx).await?, Default::default()),
        Targets::Endpoints => (Vec::new(), backends::read(key.namespace(), key.name(), cx).await?),
    };
    let asked = (json!([service.spec, service.annotations()]), &nodes, &endpoints);
    let digest = foldhash::quality::FixedState::default().hash_one(asked);
    let last = ensured.lock().remove(&name);
    let status = match last.clone() {
        Some((met, status)) if met == digest => status,
        _ => {
            refused.lock().insert(key.clone());
            let request = LoadBalancerRequest { name: name.clone(), service: service.clone(), nodes, endpoints };
            let status = provider.ensure(&request).await.map_err(|error| failure(error, cx))?;
            refused.lock().remove(&key);
            if last.is_none() {
                cx.record(Event::normal("EnsuredLoadBalancer", "its load balancer is in place"));
            }
            status
        }
    };
    ensured.lock().insert(name, (digest, status.clone()));
    set_status(service, &status, cx).await?;
    Ok(Action::done())
}

/// For a Service whose finalizer someone else removed.
async fn tidy_up(gone: Object<Service>, cx: kube_lookout::Context<(), State>) -> anyhow::Result<()> {
    let (name, state) = (balancer_name(gone.uid()), cx.state());
    if state.ensured.lock().contains_key(&name) || state.refused.lock().contains(&gone.key()) {
        state.delete(&name, &lenient::decode(&gone)?).await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}

impl State {
    async fn delete(&self, name: &str, service: &Service) -> Result<(), ProviderError> {
        self.provider.delete(name, service).await?;
        self.ensured.lock().remove(name);
        let mut refused = self.refused.lock();
        refused.remove(&ObjectKey::new(&service.namespace().unwrap_or_default(), &service.name_any()));
        refused.iter().for_each(|key| _ = self.retry.unbounded_send(key.clone()));
        Ok(())
    }
}

fn balancer_name(uid: &str) -> String {
    "a".chars().chain(uid.chars().filter(|c| *c != '-')).take(LONGEST_NAME).collect()
}

fn failure(error: ProviderError, cx: &Context) -> anyhow::Error {
    cx.record(Event::warning("SyncLoadBalancerFailed", kube_lookout::report(&*error)));
    anyhow::Error::from_boxed(error)
}

async fn set_finalizer(service: Arc<Service>, is_wanted: bool, cx: &Context) -> Result<Arc<Service>, Error> {
    let others = service.finalizers().iter().map(String::as_str).filter(|it| *it != FINALIZER);
    let finalizers = Vec::from_iter(others.chain(is_wanted.then_some(FINALIZER)));
    if finalizers.len() == service.finalizers().len() {
        return Ok(service);
    }
    cx.patch(&service, Patch::Merge(json!({"metadata": {"finalizers": finalizers}}))).if_unchanged().await
}

async fn set_status(service: Arc<Service>, status: &LoadBalancerStatus, cx: &Context) -> Result<Arc<Service>, Error> {
    // The server fills in the mode.
    let points = |status: Option<&LoadBalancerStatus>| {
        let mut points = status.and_then(|status| status.ingress.clone()).unwrap_or_default();
        points.iter_mut().for_each(|point| _ = point.ip_mode.take_if(|mode| mode == "VIP"));
        points
    };
    if points(service.status.as_ref().and_then(|it| it.load_balancer.as_ref())) == points(Some(status)) {
        return Ok(service);
    }
    let patch = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": status.ingress}}}));
    cx.patch(&service, patch).subresource("status").if_unchanged().await
}

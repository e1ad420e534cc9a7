use std::any::Any;
use std::fmt::Debug;
use std::future::ready;

use anyhow::{Context, bail};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::config::Kubeconfig;
use kube::{Api, ResourceExt};
use kube_runtime::reflector::{self, ObjectRef, ReflectHandle, Store};
use kube_runtime::{WatchStreamExt, watcher};
use lookout_bench::contender::*;
use serde::de::DeserializeOwned;

const SUBSCRIBER_BUFFER: usize = 1024;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::from_arguments()?;
    match settings.resource {
        Resource::Pods => run::<Pod>(settings).await,
        Resource::Applications => run::<Application>(settings).await,
        Resource::Secrets => run::<Secret>(settings).await,
    }
}

async fn run<T: Sampled + Clone + Debug + DeserializeOwned + Send + Sync + 'static>(
    settings: Settings,
) -> anyhow::Result<()> {
    let mut config =
        kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(settings.kubeconfig)?, &Default::default()).await?;
    config.proxy_url = None;
    let watching = match settings.list {
        List::Streaming => watcher::Config::default().streaming_lists(),
        List::Whole => watcher::Config { page_size: None, ..watcher::Config::default() },
        _ => watcher::Config::default(),
    };
    let (store, writer) = reflector::store_shared::<T>(SUBSCRIBER_BUFFER);
    let subscribers: Vec<_> =
        (0..settings.subscribers).filter_map(|_| writer.subscribe().map(spawn_subscriber)).collect();
    let events = watcher(Api::<T>::all(config.try_into()?), watching).default_backoff().modify(move |object| {
        if settings.strip {
            object.meta_mut().managed_fields = None;
        }
    });
    tokio::spawn(events.reflect_shared(writer).for_each(|_| ready(())));
    store.wait_until_ready().await?;

    let pods = || (&store as &dyn Any).downcast_ref::<Store<Pod>>().context("only pods are read");
    serve(async |command| match command {
        Command::Digest => Ok(vec![
            ("count", store.len() as f64),
            ("digest", store.state().iter().map(|object| fingerprint(&**object)).sum()),
        ]),
        Command::Await { version } => Ok(await_version(&subscribers, version).await),
        Command::Read { keys } => Ok(read(pods()?, &keys)),
        Command::Query { queries } => Ok(query(pods()?, &queries)),
        Command::Queue { .. } => bail!("kube-rs has no work queue of its own"),
    })
    .await
}

fn spawn_subscriber<T: Sampled + Clone + Send + Sync + 'static>(objects: ReflectHandle<T>) -> Subscriber {
    let subscriber = Subscriber::default();
    let seen = subscriber.clone();
    tokio::spawn(objects.for_each(move |object| {
        seen.see(object.meta().resource_version.as_deref().unwrap_or_default());
        ready(())
    }));
    subscriber
}

fn read(pods: &Store<Pod>, keys: &[(String, String)]) -> Vec<(&'static str, f64)> {
    let keys: Vec<_> = keys.iter().map(|(namespace, name)| ObjectRef::new(name).within(namespace)).collect();
    let get = |key: &ObjectRef<Pod>| pods.get(key).unwrap().metadata.resource_version.as_ref().map(String::len);
    let scan = |(): &()| pods.state().iter().filter_map(|pod| Some(pod.spec.as_ref()?.containers.len())).sum::<usize>();
    let hot = &keys[..HOT_KEYS.min(keys.len())];
    vec![
        ("header", seconds_each(&keys, PASSES, get)),
        ("repeated", seconds_each(hot, PASSES * keys.len() / hot.len(), get)),
        ("scan", seconds_each(&[()], 1, scan)),
    ]
}

fn query(pods: &Store<Pod>, queries: &[LabelQuery]) -> Vec<(&'static str, f64)> {
    let find = |LabelQuery { namespace, labels }: &LabelQuery| {
        let has_labels = |pod: &Pod| labels.iter().all(|(key, value)| pod.labels().get(key) == Some(value));
        pods.state_filter(|pod| pod.metadata.namespace.as_ref() == Some(namespace) && has_labels(pod)).len()
    };
    vec![("found", queries.iter().map(find).sum::<usize>() as f64), ("query", seconds_each(queries, 1, find))]
}

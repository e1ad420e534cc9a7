use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube_lookout::client::Connect;
use kube_lookout::informer::Subscription;
use kube_lookout::queue::WorkQueue;
use kube_lookout::{Backoff, Informer, Informers, ObjectKey, Query, Scope};
use lookout_bench::contender::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::from_arguments()?;
    match settings.resource {
        Resource::Pods => run::<Pod>(settings).await,
        Resource::Applications => run::<Application>(settings).await,
        Resource::Secrets => run::<Secret>(settings).await,
    }
}

async fn run<T: Sampled + DeserializeOwned + Send + Sync + 'static>(settings: Settings) -> anyhow::Result<()> {
    let client = Connect::default().kubeconfig(settings.kubeconfig).connect().await?;
    let cache = Informers::new(client).get::<T>(Scope::all_namespaces());
    let subscribers: Vec<_> = (0..settings.subscribers).map(|_| spawn_subscriber(cache.subscribe())).collect();
    cache.wait_for_sync(Duration::from_secs(300)).await?;

    serve(async |command| match command {
        Command::Digest => {
            let objects = cache.list(&Query::all())?;
            let digest = objects.iter().map(|object| anyhow::Ok(fingerprint(&object.view::<T>()?)));
            Ok(vec![("count", objects.len() as f64), ("digest", digest.sum::<Result<_, _>>()?)])
        }
        Command::Await { version } => Ok(await_version(&subscribers, version).await),
        Command::Read { keys } => Ok(read(&cache.cast(), &keys)),
        Command::Query { queries } => query(&cache.cast(), &queries),
        Command::Queue { keys } => Ok(vec![("rate", queue_rate(keys).await)]),
    })
    .await
}

fn spawn_subscriber<T: 'static>(mut events: Subscription<T>) -> Subscriber {
    let subscriber = Subscriber::default();
    let seen = subscriber.clone();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            event.objects().next_back().inspect(|object| seen.see(object.resource_version()));
        }
    });
    subscriber
}

#[derive(Deserialize)]
struct Placement {
    spec: PlacementSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlacementSpec {
    node_name: Option<String>,
}

fn read(pods: &Informer<Pod>, keys: &[(String, String)]) -> Vec<(&'static str, f64)> {
    let get = |(namespace, name): &(String, String)| pods.get(namespace, name).unwrap().unwrap();
    let scan = |(): &()| {
        let all = pods.list(&Query::all()).unwrap();
        all.iter().filter_map(|pod| Some(pod.decode().unwrap().spec.as_ref()?.containers.len())).sum::<usize>()
    };
    let hot = &keys[..HOT_KEYS.min(keys.len())];
    vec![
        ("header", seconds_each(keys, PASSES, |key| get(key).resource_version().len())),
        ("view", seconds_each(keys, 1, |key| get(key).view::<Placement>().unwrap().spec.node_name)),
        ("whole", seconds_each(keys, 1, |key| get(key).decode().unwrap())),
        ("repeated", seconds_each(hot, PASSES * keys.len() / hot.len(), |key| get(key).decode().unwrap())),
        ("scan", seconds_each(&[()], 1, scan)),
    ]
}

fn query(pods: &Informer<Pod>, queries: &[LabelQuery]) -> anyhow::Result<Vec<(&'static str, f64)>> {
    let parse = |LabelQuery { namespace, labels }: &LabelQuery| {
        let selector = labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        Ok(Query::namespace(namespace).labels(selector.parse().context("a selector")?))
    };
    let queries = queries.iter().map(parse).collect::<anyhow::Result<Vec<_>>>()?;
    let find = |query: &Query| pods.list(query).unwrap().len();
    Ok(vec![("found", queries.iter().map(find).sum::<usize>() as f64), ("query", seconds_each(&queries, PASSES, find))])
}

async fn queue_rate(count: usize) -> f64 {
    let keys: Vec<_> = (0..count).map(|number| ObjectKey::new("default", &format!("object-{number}"))).collect();
    let (queue, left, start) = (WorkQueue::new(Backoff::default()), Arc::new(AtomicUsize::new(count)), Instant::now());
    let mut workers = JoinSet::new();
    for _ in 0..QUEUE_WORKERS {
        let (queue, left) = (queue.clone(), left.clone());
        workers.spawn(async move {
            while let Some(job) = queue.next().await {
                job.done();
                if left.fetch_sub(1, Ordering::Relaxed) == 1 {
                    queue.shut_down();
                }
            }
        });
    }
    keys.iter().for_each(|key| queue.add(key.clone()));
    workers.join_all().await;
    count as f64 / start.elapsed().as_secs_f64()
}

//! Random writes and faults against a whole informer, on virtual time. `LOOKOUT_SEEDS` sets how many runs there are.

mod faults;

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::informer::State;
use kube_lookout::{Informer, Informers, NamespaceSet, Query, Scope};
use serde_json::{Value, json};
use tokio::time::sleep;

use self::faults::Faults;
use crate::mirror::{Contents, Mirror, contents, key_of};
use crate::served::Server;

const NAMESPACES: [&str; 3] = ["a", "b", "c"];
/// Longer than any deadline and back-off that can follow one another.
const SETTLING: Duration = Duration::from_secs(240);

#[test]
fn after_any_writes_and_faults_the_cache_and_its_events_equal_the_server() {
    let seeds = std::env::var("LOOKOUT_SEEDS").map_or(300, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        // The reflector draws its jitter from this.
        fastrand::seed(seed);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(simulate(seed))));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

struct Run {
    faults: Faults,
    /// Each object that was put, or deleted if the flag is set. A restore repeats the first few on a new server.
    writes: Vec<(Value, bool)>,
    /// What the server has said that it stores.
    stored: Contents,
    /// `None` for one watch of the whole cluster.
    set: Option<NamespaceSet>,
    maps: Informer<ConfigMap>,
    mirrors: Vec<Mirror<ConfigMap>>,
    /// Every state of a namespace that the server has ever had.
    real_states: HashSet<Vec<String>>,
}

async fn simulate(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let faults = Faults::new(new_server().await, random.fork());
    let set = random.bool().then(|| NamespaceSet::new(NAMESPACES));
    let informers = Informers::new(faults.clone());
    let maps = informers.get(set.as_ref().map_or_else(Scope::all_namespaces, Scope::following));
    informers.start();
    let mut run = Run {
        faults,
        writes: Vec::new(),
        stored: Contents::new(),
        set,
        mirrors: vec![Mirror::new(maps.subscribe())],
        maps,
        real_states: [Vec::new()].into(),
    };

    for _ in 0..random.u8(10..60) {
        match random.u8(..40) {
            0..20 => run.write(&mut random).await,
            20..28 => run.faults.0.lock().disturb(),
            28..31 => run.faults.0.lock().server.api.compact(),
            31..34 => run.set.iter().for_each(|set| set.replace(NAMESPACES.into_iter().filter(|_| random.bool()))),
            34 => run.mirrors.push(Mirror::new(run.maps.subscribe())),
            35 => run.restore(&mut random).await,
            _ => sleep(Duration::from_secs(random.u64(..100))).await,
        }
        if random.bool() {
            sleep(Duration::from_millis(random.u64(..1500))).await;
        }
        run.check_nothing_is_invented();
    }
    run.settle().await;
}

/// Sets the time of day back, so that a write which a restore repeats stores the very same object.
fn reset_clock() {
    kube_lookout::clock::simulate(jiff::Timestamp::UNIX_EPOCH);
}

async fn new_server() -> Server {
    reset_clock();
    Server::new(&NAMESPACES).await
}

impl Run {
    async fn write(&mut self, random: &mut fastrand::Rng) {
        let metadata = json!({
            "namespace": random.choice(NAMESPACES), "name": random.u8(..3).to_string(), "generateName": "sibling-",
            "labels": {"colour": random.u8(..2).to_string()},
        });
        let object = json!({"kind": "ConfigMap", "metadata": metadata, "data": {"n": random.u64(..).to_string()}});
        let is_deletion = random.u8(..3) == 0 && self.stored.contains_key(&key_of(&object));
        let server = self.faults.0.lock().server.clone();
        self.send(&server, object, is_deletion).await;
    }

    async fn send(&mut self, server: &Server, object: Value, is_deletion: bool) {
        let key = key_of(&object);
        reset_clock();
        if is_deletion {
            server.delete(&object).await;
            self.stored.remove(&key);
        } else {
            let mut stored = server.put(&object).await;
            stored["metadata"].as_object_mut().unwrap().remove("managedFields");
            self.stored.insert(key.clone(), stored);
        }
        self.real_states.insert(state_of(key.namespace(), &self.stored));
        self.writes.push((object, is_deletion));
    }

    /// Either the server is back at once with an older version, or it is away long enough to pass the informer's.
    async fn restore(&mut self, random: &mut fastrand::Rng) {
        let server = new_server().await;
        let kept = random.usize(..=self.writes.len());
        self.stored.clear();
        for (object, is_deletion) in std::mem::take(&mut self.writes).into_iter().take(kept) {
            self.send(&server, object, is_deletion).await;
        }
        self.faults.0.lock().replace_server(server);
        if random.bool() {
            self.faults.0.lock().is_down = true;
            sleep(Duration::from_secs(40)).await;
            for _ in 0..random.u8(..30) {
                self.write(random).await;
            }
            self.faults.0.lock().is_down = false;
        }
        self.settle().await;
    }

    /// Each namespace is in a state that it really had, so no list or batch was applied in part.
    fn check_nothing_is_invented(&mut self) {
        let cached = contents(&self.maps);
        assert!(NAMESPACES.iter().all(|namespace| self.real_states.contains(&state_of(namespace, &cached))));
        self.mirrors[0].catch_up();
        assert!(self.maps.list(&Query::all()).is_err() || self.mirrors[0].objects == cached);
    }

    async fn settle(&mut self) {
        let fault_rate = std::mem::take(&mut self.faults.0.lock().fault_rate);
        sleep(SETTLING).await;
        let mut expected = self.stored.clone();
        expected.retain(|key, _| self.set.as_ref().is_none_or(|set| set.names().contains(key.namespace())));
        assert!(matches!(self.maps.state(), State::Live), "{:?}", self.maps.state());
        assert_eq!(contents(&self.maps), expected);
        for mirror in &mut self.mirrors {
            mirror.catch_up();
            assert_eq!(mirror.objects, expected);
        }
        let found = self.maps.list(&Query::all().labels("colour=1".parse().unwrap())).unwrap();
        assert_eq!(found.len(), expected.values().filter(|map| map["metadata"]["labels"]["colour"] == "1").count());
        self.faults.0.lock().fault_rate = fault_rate;
    }
}

/// Each write has data of its own.
fn state_of(namespace: &str, objects: &Contents) -> Vec<String> {
    objects.iter().filter(|(key, _)| key.namespace() == namespace).map(|(_, map)| map["data"].to_string()).collect()
}

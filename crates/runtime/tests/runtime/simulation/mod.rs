//! Random writes and faults against a whole informer, on virtual time. `LOOKOUT_SEEDS` sets how many runs there are.

mod server;

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::informer::State;
use kube_lookout::{Informer, Informers, NamespaceSet, ObjectKey, Query, Scope};
use tokio::time::sleep;

use self::server::Server;
use crate::mirror::{Contents, Mirror, contents};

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
    server: Server,
    /// `None` for one watch of the whole cluster.
    set: Option<NamespaceSet>,
    maps: Informer<ConfigMap>,
    mirrors: Vec<Mirror<ConfigMap>>,
    /// Every state of a namespace that the server has ever had.
    real_states: HashSet<Vec<String>>,
}

async fn simulate(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let server = Server::new(random.fork());
    let set = random.bool().then(|| NamespaceSet::new(NAMESPACES));
    let informers = Informers::new(server.clone());
    let maps = informers.get(set.as_ref().map_or_else(Scope::all_namespaces, Scope::following));
    informers.start();
    let mut run =
        Run { server, set, mirrors: vec![Mirror::new(maps.subscribe())], maps, real_states: [Vec::new()].into() };

    for _ in 0..random.u8(10..60) {
        match random.u8(..40) {
            0..20 => run.write(&mut random),
            20..28 => run.server.0.lock().disturb(),
            28..31 => {
                let mut server = run.server.0.lock();
                server.compacted = server.version();
            }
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

impl Run {
    fn write(&mut self, random: &mut fastrand::Rng) {
        let key = ObjectKey::new(random.choice(NAMESPACES).unwrap(), &random.u8(..3).to_string());
        let mut server = self.server.0.lock();
        server.write(&key, random.u8(..3) == 0);
        self.real_states.insert(state_of(key.namespace(), &server.contents_at(server.version())));
    }

    /// Either the server is back at once with an older version, or it is away long enough to pass the informer's.
    async fn restore(&mut self, random: &mut fastrand::Rng) {
        let version = self.server.0.lock().version();
        self.server.0.lock().restore(random.usize(1..=version));
        if random.bool() {
            self.server.0.lock().is_down = true;
            sleep(Duration::from_secs(40)).await;
            (0..random.u8(..30)).for_each(|_| self.write(random));
            self.server.0.lock().is_down = false;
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
        let fault_rate = std::mem::take(&mut self.server.0.lock().fault_rate);
        sleep(SETTLING).await;
        let mut server = self.server.0.lock();
        let mut expected = server.contents_at(server.version());
        expected.retain(|key, _| self.set.as_ref().is_none_or(|set| set.names().contains(key.namespace())));
        assert!(matches!(self.maps.state(), State::Live), "{:?}", self.maps.state());
        assert_eq!(contents(&self.maps), expected);
        for mirror in &mut self.mirrors {
            mirror.catch_up();
            assert_eq!(mirror.objects, expected);
        }
        let found = self.maps.list(&Query::all().labels("colour=1".parse().unwrap())).unwrap();
        assert_eq!(found.len(), expected.values().filter(|map| map["metadata"]["labels"]["colour"] == "1").count());
        server.fault_rate = fault_rate;
    }
}

/// Each write has data of its own.
fn state_of(namespace: &str, objects: &Contents) -> Vec<String> {
    objects.iter().filter(|(key, _)| key.namespace() == namespace).map(|(_, map)| map["data"].to_string()).collect()
}

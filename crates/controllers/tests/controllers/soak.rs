//! Random owner trees, claims and namespaces under reused names, while the controllers lag, lose their connections and
//! are killed. Nothing live may be deleted or released, and in the end everything else must have been.
//!
//! `LOOKOUT_SOAK_SEED` and `LOOKOUT_SOAK_STEPS` choose another run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use kube_lookout::{Informers, Manager};
use kube_lookout_controllers::{Config, Selection};
use kube_lookout_testkit::ControlPlane;
use kube_lookout_testkit::proxy::FaultProxy;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::cluster::Lagging;
use crate::objects::{claim, class, merged, object, pod};
use crate::scenario::{Side, until};
use crate::volumes::Disks;

const CLAIM: &str = "PersistentVolumeClaim";

#[derive(Clone, Copy, PartialEq, Debug)]
enum Fate {
    Live,
    Dead,
    /// One owner let it go while another died, and it depends on which the collector saw first.
    Either,
}

struct Thing {
    kind: &'static str,
    namespace: String,
    name: String,
    uid: String,
    /// Earlier things, by their places.
    owners: Vec<usize>,
    ending: Option<&'static str>,
    /// The pod that holds a claim.
    user: Option<usize>,
}

struct World {
    client: kube::Client,
    things: Vec<Thing>,
    /// Of each volume that has been seen bound, by its claim's UID.
    volumes: BTreeMap<String, String>,
}

impl World {
    fn api(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        match namespace {
            "" => Api::all_with(self.client.clone(), &resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }

    fn fates(&self) -> Vec<Fate> {
        let mut fates = Vec::new();
        for thing in &self.things {
            let orphaned = |owner: &&usize| self.things[**owner].ending == Some("orphan");
            let owners =
                Vec::from_iter(thing.owners.iter().filter(|owner| !orphaned(owner)).map(|&owner| fates[owner]));
            let home =
                self.things[..fates.len()].iter().rposition(|it| it.kind == "Namespace" && it.name == thing.namespace);
            fates.push(match () {
                () if thing.ending.is_some() || home.is_some_and(|home| fates[home] == Fate::Dead) => Fate::Dead,
                () if owners.is_empty() || owners.contains(&Fate::Live) => Fate::Live,
                () if owners.len() == thing.owners.len() && !owners.contains(&Fate::Either) => Fate::Dead,
                () => Fate::Either,
            });
        }
        fates
    }

    fn live(&self, wanted: impl Fn(&Thing) -> bool) -> Vec<usize> {
        let fates = self.fates();
        (0..fates.len()).filter(|&place| fates[place] == Fate::Live && wanted(&self.things[place])).collect()
    }

    /// A name that is still taken is passed over.
    async fn create(&mut self, kind: &'static str, namespace: &str, manifest: Value, owners: Vec<usize>) -> bool {
        let reference = |&owner: &usize| {
            let Thing { kind, name, uid, .. } = &self.things[owner];
            json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": owner % 2 == 0})
        };
        let manifest =
            merged(manifest, json!({"metadata": {"ownerReferences": Value::from_iter(owners.iter().map(reference))}}));
        let Ok(made) =
            self.api(kind, namespace).create(&Default::default(), &serde_json::from_value(manifest).unwrap()).await
        else {
            return false;
        };
        self.things.push(Thing {
            kind,
            namespace: namespace.into(),
            name: made.name_any(),
            uid: made.uid().unwrap(),
            owners,
            ending: None,
            user: None,
        });
        true
    }

    async fn delete(&mut self, place: usize, how: &'static str) {
        let Thing { kind, namespace, name, .. } = &self.things[place];
        let options = match how {
            "orphan" => DeleteParams::orphan(),
            "foreground" => DeleteParams::foreground(),
            _ => DeleteParams::background(),
        };
        self.api(kind, namespace).delete(name, &options.grace_period(0)).await.unwrap();
        self.things[place].ending = Some(how);
    }

    async fn step(&mut self, random: &mut Rng) {
        let name = format!("n{}", random.u8(..12));
        let Some(home) = random.choice(self.live(|it| it.kind == "Namespace")).filter(|_| random.u8(..20) > 0) else {
            self.create(
                "Namespace",
                "",
                object("v1", "Namespace", &format!("soak-{}", random.u8(..3)), json!({})),
                Vec::new(),
            )
            .await;
            return;
        };
        let namespace = self.things[home].name.clone();
        let [maps, claims, all] =
            ["ConfigMap", CLAIM, ""].map(|kind| self.live(|it| it.namespace == namespace && it.kind.starts_with(kind)));
        let owners =
            Vec::from_iter(BTreeSet::from_iter((0..random.u8(..3)).filter_map(|_| random.choice(&maps).copied())));
        match random.u8(..100) {
            0..40 => {
                _ = self.create("ConfigMap", &namespace, object("v1", "ConfigMap", &name, json!({})), owners).await
            }
            40..60 => _ = self.create(CLAIM, &namespace, claim(&name, "disks", "1Gi", json!({})), owners).await,
            60..68 if let Some(claim) = random.choice(claims).filter(|&claim| self.things[claim].user.is_none()) => {
                let mounts = json!([{"name": "data", "persistentVolumeClaim": {"claimName": self.things[claim].name}}]);
                let spec = json!({"nodeName": "absent", "terminationGracePeriodSeconds": 0, "volumes": mounts});
                if self.create("Pod", &namespace, pod(&name, json!({"spec": spec})), Vec::new()).await {
                    self.things[claim].user = Some(self.things.len() - 1);
                }
            }
            99 => self.delete(home, "background").await,
            _ if let Some(victim) = random.choice(all) => {
                self.delete(victim, ["background", "foreground", "orphan"][random.usize(..3)]).await
            }
            _ => {}
        }
    }

    /// Panics if anything live has been harmed. Gives what has yet to go, or to be bound.
    async fn audit(&mut self, disks: &Disks) -> Vec<String> {
        let mut stored = BTreeMap::new();
        for kind in ["Namespace", "ConfigMap", CLAIM, "Pod", "PersistentVolume"] {
            stored.extend(
                self.api(kind, "")
                    .list(&Default::default())
                    .await
                    .unwrap()
                    .into_iter()
                    .map(|it| (it.uid().unwrap(), it)),
            );
        }
        let (fates, mut unsettled) = (self.fates(), Vec::new());
        for (thing, fate) in self.things.iter().zip(&fates) {
            let (found, what) =
                (stored.get(&thing.uid), format!("{} {}/{} {}", thing.kind, thing.namespace, thing.name, thing.uid));
            assert!(
                *fate != Fate::Live || found.is_some_and(|it| it.metadata.deletion_timestamp.is_none()),
                "{what} was deleted"
            );
            let is_in_use = thing.user.is_some_and(|pod| fates[pod] == Fate::Live);
            assert!(!is_in_use || found.is_some(), "{what} was taken from its pod");
            let volume = stored.values().find(|it| it.data["spec"]["claimRef"]["uid"] == *thing.uid);
            let is_bound = volume
                .is_some_and(|it| it.data["status"]["phase"] == "Bound" && disks.0.lock().contains(&it.name_any()));
            if thing.kind == CLAIM && (*fate == Fate::Live || is_in_use) {
                assert!(
                    !self.volumes.contains_key(&thing.uid)
                        || is_bound && self.volumes.get(&thing.uid) == volume.and_then(|it| it.metadata.uid.as_ref()),
                    "{what} lost its volume"
                );
                self.volumes.extend(volume.filter(|_| is_bound).map(|it| (thing.uid.clone(), it.uid().unwrap())));
            }
            // What has been told to go may be waiting for a claim that a live pod holds.
            let is_due = *fate == Fate::Dead && found.is_some_and(|it| it.metadata.deletion_timestamp.is_none());
            let is_unbound = thing.kind == CLAIM && *fate == Fate::Live && !is_bound;
            unsettled.extend((is_due || is_unbound || found.is_none() && volume.is_some()).then_some(what));
        }
        unsettled
    }
}

/// They end with the runtime, wherever they are.
fn start(proxy: &FaultProxy, disks: &Disks) -> Runtime {
    let runtime = Runtime::new().unwrap();
    let settings = json!({"namespace": {"gracePeriod": "100ms"}, "garbage-collector": {"longestRetryDelay": "1s"}, "volume-binder": {"longestRetryDelay": "1s"}});
    let config = Config::try_from(settings).unwrap().provisioner("example.com/disks", disks.clone());
    let client = runtime.block_on(proxy.client()).unwrap();
    let manager = runtime
        .block_on(Manager::builder("soak").informers(Informers::new(Lagging(client.clone()))).client(client).build())
        .unwrap();
    "garbage-collector,namespace,volume-binder,volume-protection"
        .parse::<Selection>()
        .unwrap()
        .add_to(&manager, &config)
        .unwrap();
    runtime.spawn(manager.run_until(std::future::pending()));
    runtime
}

#[test]
fn nothing_live_is_ever_deleted_or_released() {
    let setting = |name: &str, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let mut random = Rng::with_seed(setting("LOOKOUT_SOAK_SEED", 1));
    let (plane, disks, runtime) = (ControlPlane::builder().start().unwrap(), Disks::default(), Runtime::new().unwrap());
    plane.kubectl().put(&class("disks", "example.com/disks", json!({})));
    let proxy = runtime.block_on(FaultProxy::start(&plane)).unwrap();
    let mut world =
        World { client: runtime.block_on(plane.client()).unwrap(), things: Vec::new(), volumes: BTreeMap::new() };
    let (mut controllers, mut kills) = (start(&proxy, &disks), 0);
    for _ in 0..setting("LOOKOUT_SOAK_STEPS", 600) {
        runtime.block_on(world.step(&mut random));
        match random.u8(..120) {
            0 | 1 => {
                controllers.shutdown_background();
                (controllers, kills) = (start(&proxy, &disks), kills + 1);
            }
            2 => proxy.cut(),
            3..30 => _ = runtime.block_on(world.audit(&disks)),
            // Part of the load's shape, so that steps fall at every stage of the controllers' work.
            _ => std::thread::sleep(Duration::from_millis(random.u64(..80))),
        }
    }
    let world = std::cell::RefCell::new(world);
    until(&Vec::new(), || runtime.block_on(world.borrow_mut().audit(&disks)));
    let world = world.into_inner();
    let dead = world.fates().into_iter().filter(|&fate| fate == Fate::Dead).count();
    println!(
        "{} objects, {dead} of them dead, {} volumes bound, {kills} kills",
        world.things.len(),
        world.volumes.len()
    );
    assert!(dead > 20 && world.volumes.len() > 5);

    plane.kubectl().tell("delete namespace soak-0 soak-1 soak-2 --ignore-not-found --timeout=120s");
    plane.kubectl().shows("persistentvolumes", "{.items[*].metadata.name}", "");
}

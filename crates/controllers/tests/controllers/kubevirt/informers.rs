use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use kube_lookout::{Informers, Manager, Query, Scope};
use kube_lookout_controllers::kubevirt::KubeVirtInformers;
use kube_lookout_controllers::{Config, Selection};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::FaultProxy;
use serde_json::json;

use super::crashes::IDLE;
use super::{CONTROLLERS, machine, side_of};
use crate::objects::pod;
use crate::scenario::Side;

#[test]
fn sets_and_controllers_share_one_watch_of_each_kind_and_cache_only_labelled_pods() {
    let side = side_of(&IDLE);
    let scope = Scope::namespaces([side.namespace()]);
    IDLE.runtime.block_on(async {
        let proxy = FaultProxy::start(&IDLE.plane).await.unwrap();
        let client = proxy.client().await.unwrap();
        let (factory, controllers) = (Informers::new(client.clone()), CONTROLLERS.parse::<Selection>().unwrap());
        let [set, _] = [(); 2].map(|()| KubeVirtInformers::new(&factory, &scope).unwrap());
        let builder = Manager::builder("test").client(client).informers(factory.clone());
        let manager = controllers.narrow(builder, scope).build().await.unwrap();
        controllers.add_to(&manager, &Config::default()).unwrap();
        let running = tokio::spawn(manager.run_until(pending()));
        factory.start();
        factory.wait_for_sync(Duration::from_secs(120)).await.unwrap();

        side.put(&pod("plain", json!({})));
        side.put(&pod("marked", json!({"metadata": {"labels": {"kubevirt.io": ""}}})));
        side.put(&machine("db", "Always", json!({})));
        let here = Query::namespace(side.namespace());
        let pods =
            async || BTreeSet::from_iter(set.pods.list(&here).unwrap().iter().map(|it| it.name()[..4].to_owned()));
        eventually(BTreeSet::from(["mark", "virt"].map(String::from)), pods).await;
        side.tell("label pod marked kubevirt.io-");
        eventually(BTreeSet::from(["virt".to_owned()]), pods).await;
        assert_eq!(set.machines.list(&here).unwrap().len(), 1);
        eventually(6, async || proxy.open_watches()).await;
        running.abort();
    });
}

use std::sync::{Arc, LazyLock};

use futures::future::BoxFuture;
use kube_lookout_controllers::{Hop, ProviderError, Route, RouteProvider, RouteRequest};
use kube_lookout_testkit::{CrashCheck, Kubectl};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::crashes::run;
use crate::objects::{list, node};
use crate::scenario::{Side, until};

/// For tests that mark nodes, which would disturb those that place pods.
pub(crate) static QUIET: LazyLock<Cluster> = LazyLock::new(Cluster::start);

const CONDITION: &str = "{.status.conditions[?(@.type=='NetworkUnavailable')]['status','reason']}";

#[derive(Clone, Default)]
struct Table(Arc<Mutex<Vec<Route>>>);

impl RouteProvider for Table {
    fn list(&self) -> BoxFuture<'_, Result<Vec<Route>, ProviderError>> {
        Box::pin(async { Ok(self.0.lock().clone()) })
    }

    fn create<'a>(&'a self, request: &'a RouteRequest) -> BoxFuture<'a, Result<(), ProviderError>> {
        Box::pin(async {
            let hop = Hop::Address(request.address.ok_or("it has no address")?);
            self.0.lock().push(Route::new(request.destination, hop));
            Ok(())
        })
    }

    fn delete<'a>(&'a self, route: &'a Route) -> BoxFuture<'a, Result<(), ProviderError>> {
        self.0.lock().retain(|it| it != route);
        Box::pin(async { Ok(()) })
    }
}

impl Table {
    fn shows(&self, expected: &[&str]) {
        until(&expected.join(", "), || {
            let mut routes = Vec::from_iter(self.0.lock().iter().map(|it| format!("{} {:?}", it.destination, it.hop)));
            routes.sort();
            routes.join(", ")
        });
    }
}

/// One test, since nodes have no namespace.
#[test]
fn each_node_gets_its_routes_and_no_other_is_touched_even_across_crashes() {
    let (side, table) = (QUIET.plane.kubectl().in_new_namespace().unwrap(), Table::default());
    table.0.lock().extend(["10.0.0.0/8", "198.19.9.0/24"].map(|it| Route::new(it.parse().unwrap(), Hop::Blackhole)));
    let config = QUIET
        .config(json!({"route": {"clusterCIDRs": ["198.19.0.0/16", "2001:db8:1::/48"], "period": "1h"}}))
        .routes(table.clone());
    let routed = |name, addresses, networks: &[&str]| {
        node(name, addresses, json!({"spec": {"podCIDR": networks[0], "podCIDRs": networks}}))
    };
    // An apply refuses two addresses of one type.
    let create = |nodes: Value| side.run_with_input(["create", "-f=-"], nodes.to_string()).unwrap();
    create(list([
        routed("dual", &["192.0.2.1", "2001:db8::1"], &["198.19.1.0/24", "2001:db8:1:1::/64"]),
        routed("half", &["192.0.2.2"], &["198.19.2.0/24", "2001:db8:1:2::/64"]),
        routed("later-twin", &["192.0.2.3"], &["198.19.2.0/24"]),
        routed("stray", &["192.0.2.4"], &["10.1.0.0/24"]),
    ]));
    let running = QUIET.start_in(&side, "route", &config);
    side.shows("node dual", CONDITION, "False RouteCreated");
    ["half", "later-twin", "stray"]
        .iter()
        .for_each(|name| side.shows(&format!("node {name}"), CONDITION, "True NoRouteCreated"));
    side.shows(
        "events -A --field-selector=reason=FailedToCreateRoute",
        "{..involvedObject.name}",
        "half later-twin stray",
    );
    let foreign = "10.0.0.0/8 Blackhole";
    table.shows(&[
        foreign,
        "198.19.1.0/24 Address(192.0.2.1)",
        "198.19.2.0/24 Address(192.0.2.2)",
        "2001:db8:1:1::/64 Address(2001:db8::1)",
    ]);
    assert_eq!(side.read("node node-1", CONDITION), "");

    side.tell("delete node dual half stray");
    table.shows(&[foreign, "198.19.2.0/24 Address(192.0.2.3)"]);
    side.shows("node later-twin", CONDITION, "False RouteCreated");
    side.tell("delete node later-twin");
    table.shows(&[foreign]);
    drop(running);

    let scenario = async |side: &Kubectl| {
        side.put(&routed("brief", &["192.0.2.5"], &["198.19.5.0/24"]));
        side.shows("node brief", CONDITION, "False RouteCreated");
        table.shows(&[foreign, "198.19.5.0/24 Address(192.0.2.5)"]);
        side.tell("delete node brief");
        table.shows(&[foreign]);
    };
    let check = CrashCheck::new(&QUIET.plane, "services", move |client, namespace| {
        run("route", config.clone(), client, namespace)
    });
    assert_eq!(QUIET.runtime.block_on(check.run(scenario)).unwrap(), 2);
}

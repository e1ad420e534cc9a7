use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{LoadBalancerStatus, Service};
use kube::ResourceExt;
use kube_lookout_controllers::{LoadBalancerProvider, LoadBalancerRequest, ProviderError};
use parking_lot::Mutex;
use serde_json::json;

use crate::crashes::{BARE, check_with};
use crate::objects::{NAMES, list, load_balancer, node};
use crate::route::QUIET;
use crate::scenario::{Side, until};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

#[derive(Clone, Default)]
struct Cloud {
    /// The name of each balancer's Service.
    balancers: Arc<Mutex<BTreeMap<String, String>>>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl LoadBalancerProvider for Cloud {
    fn ensure<'a>(
        &'a self,
        request: &'a LoadBalancerRequest,
    ) -> BoxFuture<'a, Result<LoadBalancerStatus, ProviderError>> {
        let nodes = Vec::from_iter(request.nodes.iter().map(|node| &*node.name).filter(|name| name.starts_with("lb-")));
        let call =
            format!("ensure {} {:?} {}", request.service.name_any(), request.service.finalizers(), nodes.join(","));
        self.calls.lock().push(call);
        self.balancers.lock().insert(request.name.clone(), request.service.name_any());
        Box::pin(async { Ok(serde_json::from_value(json!({"ingress": [{"ip": "192.0.2.1"}]}))?) })
    }

    fn delete<'a>(&'a self, name: &'a str, service: &'a Service) -> BoxFuture<'a, Result<(), ProviderError>> {
        self.calls.lock().push(format!("delete {}", service.name_any()));
        self.balancers.lock().remove(name);
        Box::pin(async { Ok(()) })
    }
}

#[test]
fn the_provider_is_called_only_for_what_matters_and_nothing_leaks() {
    let (side, cloud) = (QUIET.plane.kubectl().in_new_namespace().unwrap(), Cloud::default());
    let start = || QUIET.start_in(&side, "service-lb", &QUIET.config(json!({})).load_balancers(cloud.clone()));
    let ensure = |nodes: &str| format!("ensure web [{FINALIZER:?}] {nodes}");
    let calls = |expected: &[&str]| {
        until(&expected.join("; "), || cloud.calls.lock().join("; "));
        cloud.calls.lock().clear();
    };
    side.put(&list(["lb-a", "lb-b"].map(|name| node(name, &[], json!({})))));
    side.put(&list([
        load_balancer("classy", json!({"loadBalancerClass": "example.com/other"})),
        load_balancer("web", json!({})),
    ]));
    let running = start();
    side.shows("services", "{..finalizers[*]} {..ingress[*].ip}", &format!("{FINALIZER} 192.0.2.1"));
    calls(&[&ensure("lb-a,lb-b")]);
    let name = format!("a{}", &side.read("service web", "{.metadata.uid}").replace('-', "")[..31]);
    assert_eq!(Vec::from_iter(cloud.balancers.lock().keys()), [&name]);

    side.tell(
        r#"patch node lb-a --subresource=status -p {"status":{"conditions":[{"type":"Ready","status":"False"}]}}"#,
    );
    side.tell("cordon lb-a");
    side.tell("label node lb-a node.kubernetes.io/exclude-from-external-load-balancers=false");
    side.tell("label node lb-b node.kubernetes.io/exclude-from-external-load-balancers=");
    calls(&[&ensure("lb-a")]);

    side.tell(r#"patch node lb-a -p {"spec":{"providerID":"cloud://a"}}"#);
    calls(&[&ensure("lb-a")]);
    side.tell("taint node lb-a ToBeDeletedByClusterAutoscaler:NoSchedule");
    calls(&[&ensure("")]);
    side.tell("taint node lb-a ToBeDeletedByClusterAutoscaler-");
    calls(&[&ensure("lb-a")]);

    // It is deleted, and its name used again.
    side.run_with_input(["replace", "--force", "-f=-"], load_balancer("web", json!({})).to_string()).unwrap();
    calls(&["delete web", &ensure("lb-a")]);
    side.shows("service web", "{..ingress[*].ip}", "192.0.2.1");

    side.tell(r#"patch service web -p {"metadata":{"finalizers":null},"spec":{"type":"ClusterIP"}}"#);
    calls(&["delete web"]);
    side.put(&load_balancer("web", json!({})));
    calls(&[&ensure("lb-a")]);
    side.shows("service web", "{..ingress[*].ip}", "192.0.2.1");

    drop(running);
    side.tell("delete service web --wait=false");
    let _running = start();
    side.shows("services", NAMES, "classy");
    assert_eq!(*cloud.balancers.lock(), BTreeMap::new());
}

#[test]
fn a_full_pool_is_reported_and_recovers_and_a_restart_moves_no_address() {
    let side = BARE.plane.kubectl().in_new_namespace().unwrap();
    let config = BARE.config(
        json!({"service-lb": {"addressPool": "127.0.81.0/31", "firstRetryDelay": "1h", "longestRetryDelay": "1h"}}),
    );
    let on_port =
        |name, port: u16, protocol| load_balancer(name, json!({"ports": [{"port": port, "protocol": protocol}]}));
    let shows =
        |expected| side.shows("services", "{range .items[*]}{.metadata.name}={..ingress[*].ip} {end}", expected);
    let running = BARE.start_in(&side, "service-lb", &config);
    side.put(&on_port("old", 8101, "TCP"));
    shows("old=127.0.81.0");
    drop(running);

    side.put(&list([on_port("new", 8102, "TCP"), on_port("datagrams", 8103, "UDP")]));
    until(&true, || std::net::TcpListener::bind("127.0.81.0:8101").is_ok());
    let _running = BARE.start_in(&side, "service-lb", &config);
    shows("old=127.0.81.0 new=127.0.81.1 datagrams=");
    side.put(&on_port("waits", 8102, "TCP"));
    let said = |name: &str, cause| {
        until(&true, || {
            side.read(&format!("events --field-selector=involvedObject.name={name}"), "{..message}").contains(cause)
        })
    };
    said("waits", "no free IPv4 address");
    said("datagrams", "does not support the protocol UDP");
    side.tell("delete service new");
    shows("old=127.0.81.0 waits=127.0.81.1 datagrams=");
}

#[test]
fn it_survives_a_crash_at_each_write() {
    let cloud = Cloud::default();
    check_with("service-lb", BARE.config(json!({})).load_balancers(cloud.clone()), "services", 4, |side| {
        side.put(&load_balancer("web", json!({})));
        side.shows("service web", "{..ingress[*].ip}", "192.0.2.1");
        assert_eq!(cloud.balancers.lock().len(), 1);
        side.tell("delete service web");
        assert_eq!(cloud.balancers.lock().len(), 0);
    });
}

use std::collections::BTreeSet;

use kube_lookout_testkit::Kubectl;
use serde_json::{Value, json};

use crate::crashes::BARE;
use crate::objects::{NAMES, list, merged, node, object, pod, service, slice};
use crate::scenario::{Scenario, Side, events_from, until};

const SLICES: &str = "endpointslices -l kubernetes.io/service-name=web";

/// Both kinds of object, with every list in order and without what is chosen at random.
fn listing(side: &Kubectl) -> Value {
    fn tidy(value: &mut Value) {
        match value {
            Value::Object(members) => {
                let is_random = |name: &str| {
                    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "annotations"]
                        .contains(&name)
                };
                let is_generated = members.contains_key("generateName");
                members.retain(|name, member| {
                    !(is_random(name) || is_generated && name == "name" || member.is_null() || *member == json!([]))
                });
                members.values_mut().for_each(tidy);
                members.sort_keys();
            }
            Value::Array(items) => {
                items.iter_mut().for_each(tidy);
                items.sort_by_cached_key(Value::to_string);
            }
            _ => {}
        }
    }
    let mut all: Value = serde_json::from_str(&side.tell("get endpoints,endpointslices -o=json")).unwrap();
    tidy(&mut all);
    all["items"].take()
}

fn agree(test: &Scenario) {
    until(&String::new(), || {
        let [theirs, ours] =
            test.each(listing).map(|all| BTreeSet::from_iter(all.as_array().unwrap().iter().map(Value::to_string)));
        let only = |whose, one: &BTreeSet<String>, other| {
            one.difference(other).map(|it| format!("{whose}: {it}")).collect::<String>()
        };
        only("theirs", &theirs, &ours) + &only("ours", &ours, &theirs)
    });
}

/// A pod of `web` on a node of the namespace's name, whose status is the test's to write.
fn place(side: &Kubectl, name: &str, number: u8, spec: Value, status: Value) {
    let spec = merged(json!({"nodeName": side.namespace()}), spec);
    side.put(&pod(name, json!({"metadata": {"labels": {"app": "web"}}, "spec": spec})));
    let addresses = json!([{"ip": format!("198.19.200.{number}")}, {"ip": format!("2001:db8::{number}")}]);
    let usual = json!({"phase": "Running", "podIP": addresses[0]["ip"], "podIPs": addresses, "conditions": [{"type": "Ready", "status": "True"}]});
    side.tell(&format!(
        "patch pod {name} --subresource=status --type=merge -p {}",
        json!({"status": merged(usual, status)})
    ));
}

#[test]
fn every_sort_of_pod_and_service_is_listed_as_upstream_lists_it() {
    let test = Scenario::new();
    let container = |name: &str, port: u16| json!({"name": name, "image": "none", "ports": [{"name": "named", "containerPort": port}]});
    test.put(&node(&test.namespace(), &[], json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "east"}}})));
    test.each(|side| {
        let usual = json!({"containers": [container("app", 8080)]});
        place(side, "ready", 1, merged(usual.clone(), json!({"hostname": "one", "subdomain": "headless"})), json!({}));
        place(side, "unready", 2, usual.clone(), json!({"conditions": [{"type": "Ready", "status": "False"}]}));
        place(side, "leaving", 3, usual.clone(), json!({}));
        place(
            side,
            "sidecar",
            4,
            json!({"initContainers": [merged(container("side", 9090), json!({"restartPolicy": "Always"}))]}),
            json!({}),
        );
        place(side, "portless", 5, json!({}), json!({}));
        place(side, "finished", 6, usual.clone(), json!({"phase": "Succeeded"}));
        place(side, "starting", 7, usual, json!({"podIP": null, "podIPs": null}));
        side.tell("delete pod leaving --grace-period=3600 --wait=false");
    });
    let like_web = |name, spec| service(name, merged(json!({"selector": {"app": "web"}}), spec));
    let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "http", "port": 80, "targetPort": "named", "appProtocol": "http"}]);
    test.put(&list([
        service("web", json!({"ports": [{"port": 80, "targetPort": "named"}]})),
        like_web(
            "dual",
            json!({"ports": ports, "ipFamilyPolicy": "RequireDualStack", "trafficDistribution": "PreferClose"}),
        ),
        like_web("six", json!({"ipFamilies": ["IPv6"], "trafficDistribution": "PreferSameNode"})),
        like_web("headless", json!({"clusterIP": "None", "ports": null, "publishNotReadyAddresses": true})),
        like_web("alias", json!({"type": "ExternalName", "externalName": "example.com"})),
        service("manual", json!({"selector": null})),
        service("empty", json!({})),
        slice("dual", &["192.0.2.1"]),
    ]));
    test.shows(
        "endpoints web",
        "{..ports[*].port} {..addresses[*].targetRef.name} !{..notReadyAddresses[*].targetRef.name}",
        "8080 9090 ready sidecar !unready",
    );
    test.shows(SLICES, "{..ports[*].port}", "8080 9090");
    test.shows(
        SLICES,
        "{range .items[*].endpoints[?(@.conditions.terminating==true)]}{.targetRef.name},{..serving},{..ready}{end}",
        "leaving,true,false",
    );
    agree(&test);

    for change in [
        "label service web tier=front",
        "label pod sidecar app-",
        r#"patch service dual -p {"spec":{"ipFamilyPolicy":"SingleStack","trafficDistribution":null}}"#,
        r#"patch service six -p {"spec":{"selector":{"app":"none"}}}"#,
        r#"patch service empty -p {"spec":{"selector":{"app":"web"}}}"#,
        &format!("label node {} topology.kubernetes.io/zone=west --overwrite", test.namespace()),
        "delete endpoints headless --wait=false",
        "delete endpointslices -l kubernetes.io/service-name=headless --wait=false",
        // Upstream looks at neither a node's labels nor a deleted object until something else changes.
        "label services --all round=2",
    ] {
        test.tell(change);
    }
    test.shows(SLICES, "{..ports[*].port} {.items[0].metadata.labels.tier}", "8080 front");
    agree(&test);
    test.shows("endpointslice dual-by-hand", "{.metadata.generation}", "1");
    test.tell("delete services --all");
    test.shows("endpoints,endpointslices", NAMES, "dual-by-hand");
    test.tell("delete pods --all --force");
    test.tell(&format!("delete node {}", test.namespace()));
}

#[test]
fn a_pod_is_in_no_slice_until_its_node_exists_and_leftovers_are_swept() {
    let side = BARE.plane.kubectl().in_new_namespace().unwrap();
    let leftover = json!({"metadata": {"labels": {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}}});
    side.put(&list([object("v1", "Endpoints", "leftover", leftover), object("v1", "Endpoints", "by-hand", json!({}))]));
    place(&side, "early", 1, json!({}), json!({}));
    side.put(&merged(
        service("web", json!({})),
        json!({"metadata": {"annotations": {"service.kubernetes.io/topology-mode": "Auto"}}}),
    ));
    let _running = ["endpoints", "endpointslice"].map(|name| BARE.start_in(&side, name, &BARE.config(json!({}))));
    side.shows("endpoints", "{.items[*].metadata.name} {..ip}", "by-hand web 198.19.200.1");
    side.shows(SLICES, "{..addressType} {..addresses[*]}", "IPv4");
    side.shows(&events_from("endpointslice"), "{..reason}", "Unsupported");
    side.put(&node(side.namespace(), &[], json!({})));
    side.shows(SLICES, "{..addressType} {..addresses[*]}", "IPv4 198.19.200.1");
}

#[test]
fn no_slice_has_over_a_hundred_and_one_change_rewrites_one() {
    let side = BARE.plane.kubectl().in_new_namespace().unwrap();
    let member = |number| {
        pod(&format!("web-{number}"), json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "node-3"}}))
    };
    let others = (0..50).map(|number| service(&format!("other-{number}"), json!({})));
    side.put(&list((0..250).map(member).chain(others).chain([service("web", json!({}))])));
    side.shows("pods", "{..phase}", &"Running ".repeat(250));
    let (admin, _running) = BARE.start_in(&side, "endpointslice", &BARE.config(json!({})));
    side.shows("endpointslices", "{..addressType}", &"IPv4 ".repeat(53));
    let sizes = side.read(SLICES, "{range .items[*]}{..ready}|{end}");
    let mut sizes = Vec::from_iter(sizes.split_terminator('|').map(|slice| slice.matches("true").count()));
    sizes.sort_unstable();
    assert_eq!(sizes, [50, 100, 100]);

    let passes = || {
        let series = "controller_runtime_reconcile_time_seconds_count{controller=\"endpointslice\"} ";
        admin.metrics().lines().find_map(|line| line.strip_prefix(series)?.parse::<usize>().ok()).unwrap()
    };
    // Each Service has a first pass, and one for the echo of its write.
    until(&true, || passes() >= 102);
    let before = passes();
    side.tell("annotate pod web-7 lookout/ready=false");
    side.shows(SLICES, "{..generation}", "1 1 2");
    assert!(passes() - before < 10);
    side.tell("delete pods --all --force --wait=false");
}

#[test]
fn endpoints_that_are_kept_by_hand_are_mirrored_while_their_service_has_no_selector() {
    use crate::objects::{manual_endpoints, service_without_selector};
    let test = Scenario::new();
    let mirrors = "endpointslices -l endpointslice.kubernetes.io/managed-by=endpointslicemirroring-controller.k8s.io";
    test.put(&list([service_without_selector("db"), manual_endpoints("db", &["192.0.2.1", "!2001:db8::1"])]));
    test.shows(mirrors, "{..addresses[*]} {..ready}", "192.0.2.1 2001:db8::1 true false");
    test.agree_on("endpointslices");
    let bare = r#"{"status":{"conditions":[{"type":"Audited","status":"True"}]}}"#;
    test.tell(&format!("patch service db --subresource=status -p {bare}"));
    test.put(&manual_endpoints("db", &["192.0.2.2"]));
    test.tell("annotate endpoints db note=a");
    test.shows(mirrors, "{..addresses[*]} {..note}", "192.0.2.2 a");
    test.tell("label endpoints db endpointslice.kubernetes.io/skip-mirror=true");
    test.shows(mirrors, "{.items[*].kind}", "");
}

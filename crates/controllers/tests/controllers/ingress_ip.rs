use serde_json::json;

use crate::crashes::{BARE, check_with};
use crate::objects::{list, load_balancer};
use crate::scenario::{Side, events_from};

const ADDRESSES: &str = "{range .items[*]}{.metadata.name}={..ingress[0].ip}/{.spec.externalIPs} {end}";

fn holding(pairs: &[(&str, &str)]) -> String {
    let shown = |(name, address): &(&str, &str)| match *address {
        "" => format!("{name}=/ "),
        _ => format!("{name}={address}/[\"{address}\"] "),
    };
    pairs.iter().map(shown).collect()
}

#[test]
fn addresses_are_distinct_survive_a_restart_and_go_to_waiters() {
    let side = BARE.plane.kubectl().in_new_namespace().unwrap();
    let start = || {
        BARE.start_in(
            &side,
            "ingress-ip",
            &BARE.config(json!({"ingress-ip": {"cidr": ["192.0.2.0/30", "2001:db8::/64"]}})),
        )
    };
    let running = start();
    side.put(&load_balancer("asks", json!({"loadBalancerIP": "192.0.2.2"})));
    side.shows("services", ADDRESSES, &holding(&[("asks", "192.0.2.2")]));
    side.put(&list([load_balancer("any", json!({})), load_balancer("six", json!({"ipFamilies": ["IPv6"]}))]));
    side.put(&load_balancer("classy", json!({"loadBalancerClass": "example.com/other"})));
    let fixed = [("classy", ""), ("six", "2001:db8::1")];
    let shows = |pairs: &[(&str, &str)]| side.shows("services", ADDRESSES, &holding(&[pairs, &fixed].concat()));
    shows(&[("any", "192.0.2.1"), ("asks", "192.0.2.2")]);

    side.put(&load_balancer("waits", json!({})));
    side.shows(&events_from("ingress-ip"), "{..reason} {..involvedObject.name}", "IngressIPRangeFull waits");
    side.tell("delete service any");
    shows(&[("waits", "192.0.2.1"), ("asks", "192.0.2.2")]);

    drop(running);
    // Age is in whole seconds, and decides which of the two keeps the address.
    let born: jiff::Timestamp = side.read("service asks", "{.metadata.creationTimestamp}").parse().unwrap();
    crate::scenario::until(&true, || jiff::Timestamp::now().as_second() > born.as_second());
    side.tell("delete service waits");
    side.put(&load_balancer("copy", json!({"externalIPs": ["192.0.2.2"]})));
    side.tell(
        r#"patch service copy --subresource=status -p {"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.2"}]}}}"#,
    );
    let _running = start();
    shows(&[("copy", "192.0.2.1"), ("asks", "192.0.2.2")]);
    side.shows("events --field-selector=reason=IngressIPReallocated", "{..involvedObject.name}", "copy");

    side.tell(r#"patch service asks -p {"spec":{"type":"ClusterIP","externalIPs":["192.0.2.2","203.0.113.9"]}}"#);
    side.shows("service asks", "{.spec.externalIPs[*]} {.metadata.annotations}", "203.0.113.9");
}

#[test]
fn it_survives_a_crash_at_each_write() {
    check_with("ingress-ip", BARE.config(json!({"ingress-ip": {"cidr": "192.0.2.0/24"}})), "services", 3, |side| {
        side.put(&load_balancer("web", json!({})));
        side.shows("services", ADDRESSES, &holding(&[("web", "192.0.2.1")]));
        side.tell(r#"patch service web -p {"spec":{"type":"ClusterIP"}}"#);
        side.shows("services", ADDRESSES, &holding(&[("web", "")]));
    });
}

use kube_lookout_testkit::eventually;
use serde_json::json;

use super::{add_interface, in_own_network, ip, node, put, run};

/// Destinations and gateways.
fn routes(filter: &str) -> String {
    let all = ["-4", "-6"].map(|family| ip(&format!("{family} route show {filter}"))).concat();
    Vec::from_iter(all.lines().map(|line| line.split(" dev ").next().unwrap())).join("; ")
}

#[test]
#[ignore = "needs root and ip"]
fn the_kernel_gets_a_route_to_each_other_node_and_keeps_those_of_others() {
    in_own_network(async |cluster| {
        let tell = |line: &str| cluster.kubectl().run(line.split(' ')).unwrap();
        add_interface();
        ip("route add 198.19.3.0/24 via 192.0.2.99 proto static");
        ip("route add 2001:db8:1:9::/64 via 2001:db8::99 proto static");
        ip("route add 198.19.8.0/24 via 192.0.2.8 proto 76");
        ip("route add blackhole 2001:db8:1:8::/64 proto 76");
        ip("route add 10.0.0.0/24 via 192.0.2.8 proto 76");
        put(
            &cluster,
            [
                node("here", &["192.0.2.1", "2001:db8::1"], &["198.19.1.0/24", "2001:db8:1:1::/64"]),
                node("near", &["192.0.2.2", "2001:db8::2"], &["198.19.2.0/24", "2001:db8:1:2::/64"]),
                node("taken", &["192.0.2.3"], &["198.19.3.0/24"]),
                node("unreachable", &["203.0.113.4"], &["198.19.4.0/24"]),
            ],
        );
        let (folder, config) = (
            tempfile::tempdir().unwrap(),
            json!({"route": {"clusterCIDRs": ["198.19.0.0/16", "2001:db8:1::/48"], "period": "200ms"}}),
        );
        let _running = run(&cluster.kubeconfig(), folder.path(), "--controllers=route", &config);
        let has = async |expected: &str| {
            eventually(format!("10.0.0.0/24 via 192.0.2.8{expected}"), async || routes("proto 76")).await
        };
        has("; 198.19.2.0/24 via 192.0.2.2; 2001:db8:1:2::/64 via 2001:db8::2").await;
        eventually("False False True True", async || tell("get nodes -o=jsonpath={..conditions[*].status}")).await;
        assert!(ip("route get 198.19.2.7").contains("via 192.0.2.2"));

        ip("route del 2001:db8:1:2::/64");
        tell(
            r#"patch node near --subresource=status --type=json -p [{"op":"replace","path":"/status/addresses/0/address","value":"192.0.2.22"}]"#,
        );
        has("; 198.19.2.0/24 via 192.0.2.22; 2001:db8:1:2::/64 via 2001:db8::2").await;
        tell("delete nodes --all");
        has("").await;
        assert_eq!(routes("proto static"), "198.19.3.0/24 via 192.0.2.99; 2001:db8:1:9::/64 via 2001:db8::99");
    });
}

use std::process::Command;

use kube_lookout_testkit::eventually;
use serde_json::json;

use super::{add_interface, in_own_network, ip, node, put, run, service, slice};
use crate::process::{Running, success};

/// Its child would outlive a kill.
struct Keepalived(Running);

impl Drop for Keepalived {
    fn drop(&mut self) {
        self.0.end("TERM");
    }
}

#[test]
#[ignore = "needs root, ip and keepalived"]
fn keepalived_accepts_the_file_and_takes_the_addresses() {
    in_own_network(async |cluster| {
        add_interface();
        let ports = json!([{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
        let entries =
            |data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "vips"}, "data": data});
        put(
            &cluster,
            [
                node("here", &["192.0.2.1", "2001:db8::1"], &[]),
                node("peer", &["192.0.2.2", "2001:db8::2"], &[]),
                service("web", &json!({"ports": ports})),
                slice("web", "IPv4", &ports, [json!({"addresses": ["203.0.113.1"]})]),
                slice("web", "IPv6", &ports, [json!({"addresses": ["2001:db8:1::1"]})]),
            ],
        );
        let held = || {
            let shown = ip("-brief address show edge");
            Vec::from_iter(shown.split(' ').filter(|it| it.ends_with("/32") || it.ends_with("/128"))).join(" ")
        };
        for is_unicast in [false, true] {
            put(
                &cluster,
                [entries(
                    json!({"192.0.2.100": "default/web", "2001-db8--100": "default/web:DR", "192.0.2.101": "default/web\n}\ninclude /etc/passwd"}),
                )],
            );
            let folder = tempfile::tempdir().unwrap();
            let [file, pid, vrrp_pid] = ["keepalived.conf", "pid", "vrrp-pid"].map(|name| folder.path().join(name));
            let reload = json!(["sh", "-c", "[ ! -s \"$0\" ] || kill -HUP $(cat \"$0\")", pid]);
            let config = json!({"vip": {"configMap": "default/vips", "output": "keepalived.conf", "reloadCommand": reload, "unicast": is_unicast}});
            let mut running = run(&cluster.kubeconfig(), folder.path(), "--controllers=vip", &config);
            running.stderr.until("reloaded keepalived");
            let text = std::fs::read_to_string(&file).unwrap();
            let counts = ["interface edge", "virtual_server", "TCP_CHECK", "unicast_peer", "include"]
                .map(|word| text.matches(word).count());
            assert_eq!(counts, [2, 4, 2, 2 * usize::from(is_unicast), 0], "{text}");
            success(Command::new("keepalived").arg("--config-test").arg("--use-file").arg(&file));

            // The kernel may have no IPVS, so only VRRP runs.
            let mut command = Command::new("keepalived");
            command
                .args(["--dont-fork", "--log-console", "--no-syslog", "--vrrp", "--use-file"])
                .arg(&file)
                .arg("--pid")
                .arg(&pid)
                .arg("--vrrp_pid")
                .arg(&vrrp_pid);
            let _keepalived = Keepalived(Running::start(&mut command));
            eventually("192.0.2.100/32 2001:db8::100/128", async || held()).await;
            put(&cluster, [entries(json!({"192.0.2.102": ""}))]);
            eventually("192.0.2.102/32", async || held()).await;
        }
    });
}

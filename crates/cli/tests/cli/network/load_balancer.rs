use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use kube_lookout_testkit::eventually;
use serde_json::json;

use super::{in_own_network, ip, node, put, run, service};

/// Answers each request with its name.
fn serve(address: &str, name: &'static str) {
    ip(&format!("address add {address} dev lo{}", if address.contains(':') { " nodad" } else { "" }));
    let listener = TcpListener::bind((address, 8080)).unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            _ = write!(client, "HTTP/1.0 200 OK\r\n\r\n{name}");
        }
    });
}

/// Who answers six requests.
fn curl(host: &str) -> String {
    let ask = |_| {
        Command::new("curl")
            .args(["-q", "--silent", "--noproxy", "*", "--max-time", "30", &format!("http://{host}/")])
            .output()
            .unwrap()
            .stdout
    };
    Vec::from_iter(BTreeSet::from_iter((0..6).map(ask).map(|name| String::from_utf8(name).unwrap()))).join(",")
}

#[test]
#[ignore = "needs root, ip and curl"]
fn curl_reaches_each_ready_pod_in_both_families() {
    in_own_network(async |cluster| {
        let tell = |line: &str| cluster.kubectl().run(line.split(' ')).unwrap();
        let set_ready = |name: &str, status: &str| {
            tell(&format!(
                "patch pod {name} --subresource=status -p {}",
                json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
            ))
        };
        let spec = json!({"type": "LoadBalancer", "ipFamilyPolicy": "RequireDualStack", "selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]});
        put(&cluster, [node("here", &[], &[]), service("web", &spec)]);
        for (name, addresses) in [("a", ["203.0.113.1", "2001:db8:1::1"]), ("b", ["203.0.113.2", "2001:db8:1::2"])] {
            addresses.iter().for_each(|address| serve(address, name));
            tell(&format!(r#"run {name} --image=none --labels=app=web --overrides={{"spec":{{"nodeName":"here"}}}}"#));
            tell(&format!(
                "patch pod {name} --subresource=status --type=merge -p {}",
                json!({"status": {"podIP": addresses[0], "podIPs": addresses.map(|ip| json!({"ip": ip}))}})
            ));
            set_ready(name, "True");
        }
        ip("address add 2001:db8:8::1 dev lo nodad");
        let (folder, config) = (
            tempfile::tempdir().unwrap(),
            json!({"service-lb": {"addressPool": ["127.0.8.0/24", "2001:db8:8::1/128"]}}),
        );
        let _running = run(&cluster.kubeconfig(), folder.path(), "--controllers=service-lb,endpointslice", &config);
        eventually("127.0.8.1 2001:db8:8::1", async || tell("get service web -o=jsonpath={..ingress[*].ip}")).await;
        let reaches =
            async |expected: [&str; 2]| eventually(expected, async || ["127.0.8.1", "[2001:db8:8::1]"].map(curl)).await;
        reaches(["a,b", "a,b"]).await;

        set_ready("a", "False");
        reaches(["b", "b"]).await;
        tell(r#"patch service web -p {"spec":{"loadBalancerSourceRanges":["127.0.0.0/8"]}}"#);
        reaches(["b", ""]).await;
        tell("delete service web");
        assert!(std::net::TcpStream::connect("127.0.8.1:80").is_err());
    });
}

use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use kube_lookout_testkit::proxy::{Fault, FaultProxy};
use kube_lookout_testkit::{ControlPlane, eventually};
use serde_json::{Value, json};

use super::{dual_stack, put, run, service, slice};
use crate::process::{Running, lookout, success};

static CLUSTER: LazyLock<ControlPlane> = LazyLock::new(|| {
    let cluster = dual_stack();
    cluster.kubectl().apply(success(&mut lookout("", "manifests --controllers=dns -n printed"))).unwrap();
    cluster
});

struct Server {
    running: Running,
    address: SocketAddr,
    _folder: tempfile::TempDir,
}

impl Server {
    /// It has only the rights that `lookout manifests` prints.
    fn start(kubeconfig: &Path, address: &str, settings: &Value) -> Self {
        let (folder, flags) =
            (tempfile::tempdir().unwrap(), format!("--controllers=dns --log-format=json --dns-address={address}"));
        let mut limited: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
        limited["users"][0]["user"]["as"] = json!("system:serviceaccount:printed:lookout");
        let kubeconfig = folder.path().join("kubeconfig");
        std::fs::write(&kubeconfig, limited.to_string()).unwrap();
        let mut running = run(&kubeconfig, folder.path(), &flags, &json!({"dns": settings}));
        let line = running.stderr.until("serving DNS");
        Self { address: line.split('"').find_map(|word| word.parse().ok()).unwrap(), running, _folder: folder }
    }

    fn dig(&self, question: &str) -> String {
        let server = [format!("@{}", self.address.ip()), format!("-p{}", self.address.port())];
        success(
            Command::new("dig")
                .args(["-r", "+noall", "+comments", "+answer", "+timeout=30"])
                .args(server)
                .args(question.split(' ')),
        )
    }

    /// The code, and the data of each answer in order.
    fn ask(&self, question: &str) -> String {
        let text = self.dig(question);
        let code = text.split("status: ").nth(1).and_then(|rest| rest.split(',').next()).expect(&text);
        let records = text.lines().filter(|line| !line.is_empty() && !line.starts_with(';'));
        let mut data = Vec::from_iter(records.map(|line| Vec::from_iter(line.split_whitespace().skip(4)).join(" ")));
        data.sort();
        [code.to_owned()].into_iter().chain(data).collect::<Vec<_>>().join("; ")
    }

    async fn answers(&self, question: &str, expected: &str) {
        eventually((question, expected.to_owned()), async || (question, self.ask(question))).await;
    }
}

fn alias(name: &str, target: &str) -> Value {
    service(name, &json!({"type": "ExternalName", "externalName": target}))
}

/// Two tests ask for it, and two applies of a new object would race to create it.
static CROWD: LazyLock<()> = LazyLock::new(|| {
    let (ports, members) =
        (json!([{"name": "http", "port": 80}]), (1..=200).map(|it| json!({"addresses": [format!("198.19.7.{it}")]})));
    put(
        &CLUSTER,
        [service("crowd", &json!({"clusterIP": "None", "ports": ports})), slice("crowd", "IPv4", &ports, members)],
    );
});

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs dig"]
async fn every_record_of_the_specification_is_answered() {
    let [four, six] =
        ["127.0.0.1:0", "[::1]:0"].map(|address| Server::start(&CLUSTER.kubeconfig(), address, &json!({})));
    let ports = json!([{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let member = |address: &str, hostname: Option<&str>, ready| json!({"addresses": [address], "hostname": hostname, "conditions": {"ready": ready}});
    let targets = json!([{"name": "http", "port": 8080}, {"name": "dns", "port": 5353, "protocol": "UDP"}]);
    LazyLock::force(&CROWD);
    put(
        &CLUSTER,
        [
            service(
                "web",
                &json!({"ports": ports, "clusterIP": "10.96.0.20", "clusterIPs": ["10.96.0.20", "fd00:96::20"], "ipFamilyPolicy": "RequireDualStack"}),
            ),
            service("plain", &json!({"ports": [{"port": 80}], "clusterIP": "10.96.0.21"})),
            service("db", &json!({"ports": ports, "clusterIP": "None"})),
            service("idle", &json!({"ports": ports, "clusterIP": "None"})),
            alias("outside", "www.example.com"),
            alias("inside", "plain.default.svc.cluster.local"),
            alias("loop", "loop.default.svc.cluster.local"),
            slice("idle", "IPv4", &targets, [member("198.19.0.9", None, false)]),
            slice(
                "db",
                "IPv4",
                &targets,
                [
                    member("198.19.0.1", Some("one"), true),
                    member("198.19.0.2", None, true),
                    member("198.19.0.3", Some("down"), false),
                ],
            ),
            slice("db", "FQDN", &targets, [member("127.0.0.1", None, true)]),
            slice("db", "IPv6", &targets, [member("2001:db8::1", Some("one"), true)]),
        ],
    );
    let checks = [
        ("dns-version.cluster.local TXT", "NOERROR; \"1.1.0\""),
        ("WEB.Default.svc.cluster.local A", "NOERROR; 10.96.0.20"),
        ("web.~ AAAA", "NOERROR; fd00:96::20"),
        ("_http._tcp.web.~ SRV", "NOERROR; 0 100 80 web.~."),
        ("-x 10.96.0.20", "NOERROR; web.~."),
        ("-x fd00:96::20", "NOERROR; web.~."),
        ("db.~ A", "NOERROR; 198.19.0.1; 198.19.0.2"),
        ("one.db.~ AAAA", "NOERROR; 2001:db8::1"),
        ("198-19-0-2.db.~ A", "NOERROR; 198.19.0.2"),
        ("_http._tcp.db.~ SRV", "NOERROR; 0 100 8080 198-19-0-2.db.~.; 0 100 8080 one.db.~."),
        ("_dns._udp.db.~ SRV", "NOERROR; 0 100 5353 198-19-0-2.db.~.; 0 100 5353 one.db.~."),
        ("-x 2001:db8::1", "NOERROR; one.db.~."),
        ("outside.~ A", "NOERROR; www.example.com."),
        ("inside.~ A", "NOERROR; 10.96.0.21; plain.~."),
        ("1-2-3-4.any.pod.cluster.local A", "NOERROR; 1.2.3.4"),
        ("2001-db8--7.any.pod.cluster.local AAAA", "NOERROR; 2001:db8::7"),
        ("plain.~ AAAA", "NOERROR"),
        ("_tcp.web.~ SRV", "NOERROR"),
        ("~ A", "NOERROR"),
        ("_http._udp.web.~ SRV", "NXDOMAIN"),
        ("_tcp.plain.~ SRV", "NXDOMAIN"),
        ("down.db.~ A", "NXDOMAIN"),
        ("idle.~ A", "NXDOMAIN"),
        ("web.nowhere.svc.cluster.local A", "NXDOMAIN"),
        ("-x 198.19.0.3", "NXDOMAIN"),
        ("loop.~ A", "SERVFAIL"),
        ("example.com A", "REFUSED"),
        ("+edns=1 +noednsnegotiation web.~ A", "BADVERS"),
    ];
    let in_full = |text: &str| text.replace('~', "default.svc.cluster.local");
    for (question, expected) in checks {
        four.answers(&in_full(question), &in_full(expected)).await;
        six.answers(&in_full(&format!("+tcp {question}")), &in_full(expected)).await;
    }
    for negative in ["+authority plain.~ AAAA", "+authority idle.~ A"] {
        let text = four.dig(&in_full(negative));
        assert!(text.contains("SOA") && text.contains(" aa"), "{text}");
    }
    for (flags, most) in [("+noedns", 512), ("+bufsize=700", 700), ("+bufsize=4096", 1232)] {
        let text = four.dig(&in_full(&format!("+ignore +stats {flags} crowd.~ A")));
        let size: usize = text.split("rcvd: ").nth(1).unwrap().trim().parse().unwrap();
        assert!(text.contains(" tc") && (most - 64..=most).contains(&size), "{text}");
    }
    assert_eq!(four.ask(&in_full("_http._tcp.crowd.~ SRV")).matches(';').count(), 200);

    let tell = |line: &str| CLUSTER.kubectl().run(line.split(' ')).unwrap();
    tell(r#"patch service plain -p {"spec":{"type":"ExternalName","externalName":"example.com"}}"#);
    tell("delete service web");
    for (question, expected) in
        [("plain.~ A", "NOERROR; example.com."), ("-x 10.96.0.21", "NXDOMAIN"), ("web.~ A", "NXDOMAIN")]
    {
        four.answers(&in_full(question), expected).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs dig"]
async fn it_fails_until_synced_and_forwards_by_the_last_good_configuration() {
    let [stub, upstream] = [("[::1]:0", "corp"), ("127.0.0.1:0", "example")]
        .map(|(address, zone)| Server::start(&CLUSTER.kubeconfig(), address, &json!({"zone": zone})));
    let proxy = FaultProxy::start(&CLUSTER).await.unwrap();
    proxy.inject(|request| request.path().ends_with("/endpointslices").then_some(Fault::Status(503)));
    let mut server = Server::start(
        proxy.kubeconfig(),
        "127.0.0.1:0",
        &json!({"configMap": "default/forwarding", "forwardTimeout": "1s"}),
    );
    assert_eq!(
        ["dns-version.cluster.local TXT", "none.default.svc.cluster.local"].map(|it| server.ask(it)),
        ["SERVFAIL"; 2]
    );
    proxy.heal();
    server.answers("1-2-3-4.a.pod.corp", "REFUSED").await;

    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let map = |name: &str, upstreams: Value| {
        let data = json!({"stubDomains": json!({"corp": [stub.address]}).to_string(), "upstreamNameservers": upstreams.to_string()});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
    };
    LazyLock::force(&CROWD);
    put(
        &CLUSTER,
        [
            alias("partner", "5-6-7-8.a.pod.corp"),
            map("forwarding", json!([silent.local_addr().unwrap(), upstream.address])),
        ],
    );
    server.answers("1-2-3-4.a.pod.corp", "NOERROR; 1.2.3.4").await;
    server.answers("none.corp", "NXDOMAIN").await;
    server.answers("partner.default.svc.cluster.local", "NOERROR; 5-6-7-8.a.pod.corp.; 5.6.7.8").await;
    eventually(200, async || server.ask("crowd.default.svc.corp").matches(';').count()).await;

    put(&CLUSTER, [map("unrelated", json!([])), map("forwarding", json!(vec![stub.address; 4]))]);
    assert!(server.running.stderr.until("keeping the last good").contains("more than 3"));
    server.answers("4-3-2-1.a.pod.example", "NOERROR; 4.3.2.1").await;
    server.answers("unknown.test", "SERVFAIL").await;
    put(&CLUSTER, [map("forwarding", json!(vec![server.address; 3]))]);
    server.answers("4-3-2-1.a.pod.example", "SERVFAIL").await;
    CLUSTER.kubectl().run(["delete", "configmap", "forwarding"]).unwrap();
    server.answers("4-3-2-1.a.pod.example", "REFUSED").await;
}

#[test]
fn what_is_no_query_gets_an_error_or_nothing() {
    let server = Server::start(&CLUSTER.kubeconfig(), "127.0.0.1:0", &json!({"workers": 1}));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(server.address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let packet = |id: u8, flags: u8, questions: u8, rest: &[u8]| {
        [&[0, id, flags, 0, 0, questions, 0, 0, 0, 0, 0, 0], rest].concat()
    };
    let (format_error, not_implemented, root) = (1, 4, [0, 0, 1, 0, 1]);
    for unanswered in [vec![], vec![0; 11], packet(1, 0x80, 1, &root)] {
        socket.send(&unanswered).unwrap();
    }
    for (query, code) in [
        (packet(2, 0, 0, &[]), format_error),
        (packet(3, 0, 1, &[0xc0, 12, 0, 1, 0, 1]), format_error),
        (packet(4, 0, 2, &[root, root].concat()), format_error),
        (packet(5, 0x20, 1, &root), not_implemented),
    ] {
        let mut reply = [0; 512];
        socket.send(&query).unwrap();
        let length = socket.recv(&mut reply).unwrap();
        assert_eq!((reply[1], reply[3] & 15, length <= query.len()), (query[1], code, true));
    }
}

use std::fs;
use std::path::Path;

use kube_lookout_testkit::Kubectl;
use serde_json::{Value, json};

use crate::objects::{list, merged, node, object, service, slice};
use crate::route::QUIET;
use crate::scenario::{Side, events_from, until};

/// Three nodes, and a Service with two ready endpoints.
fn prepare() -> Kubectl {
    let side = QUIET.plane.kubectl().in_new_namespace().unwrap();
    let labels = json!({"metadata": {"labels": {"vip": side.namespace()}}});
    let nodes =
        [9, 10, 11].map(|it| node(&format!("{}-{it}", side.namespace()), &[&format!("192.0.2.{it}")], labels.clone()));
    side.put(&list(nodes.into_iter().chain([service("web", json!({})), slice("web", &["198.19.0.1", "198.19.0.2"])])));
    side
}

/// Each reload adds the time to `reloads`, unless there is a file `broken`.
fn start(side: &Kubectl, folder: &Path, node: u8, more: Value) -> impl Sized + use<> {
    let namespace = side.namespace();
    let usual = json!({
        "configMap": format!("{namespace}/vips"),
        "nodeName": format!("{namespace}-{node}"),
        "nodeSelector": {"vip": namespace},
        "interface": "eth0",
        "output": "keepalived.conf",
        "reloadPeriod": "1s",
        "reloadCommand": ["sh", "-c", "cd \"$0\" && [ ! -e broken ] && date +%s >> reloads", folder],
    });
    QUIET.start_in(side, "vip", &QUIET.config(json!({"vip": merged(usual, more)})).relative_to(folder))
}

fn put_entries(side: &Kubectl, entries: &Value) {
    side.put(&object("v1", "ConfigMap", "vips", json!({"data": entries})));
}

/// Waits until the lines that begin with these words are as expected, and have been reloaded.
fn shows(folder: &Path, words: &[&str], expected: &str) {
    until(&(expected.to_owned(), false), || {
        let text = fs::read_to_string(folder.join("keepalived.conf")).unwrap_or_default();
        let lines = text
            .lines()
            .map(|line| line.trim_matches([' ', '{']))
            .filter(|line| words.iter().any(|word| line.starts_with(word)));
        (Vec::from_iter(lines).join("; "), folder.join("keepalived.conf.pending").exists())
    });
}

#[test]
fn it_reloads_once_for_each_change_and_no_entry_spoils_another() {
    let (side, folder) = (prepare(), tempfile::tempdir().unwrap());
    let (folder, web) = (folder.path(), format!("{}/web", side.namespace()));
    let reloads = || {
        Vec::from_iter(
            fs::read_to_string(folder.join("reloads")).unwrap().lines().map(|line| line.parse::<u64>().unwrap()),
        )
    };
    let servers =
        |expected| shows(folder, &["virtual_server", "real_server", "lvs_method", "203.", "notify"], expected);
    put_entries(&side, &json!({"203.0.113.1": web}));
    let running = start(&side, folder, 9, json!({}));
    servers(
        "203.0.113.1; virtual_server 203.0.113.1 80; lvs_method NAT; real_server 198.19.0.1 8080; real_server 198.19.0.2 8080",
    );

    side.put(&list([slice("web", &["198.19.0.2", "198.19.0.1"]), service("other", json!({}))]));
    side.tell("label configmap vips unrelated=yes");
    // Had any of that called for a reload, its time would have come by now.
    until(&true, || jiff::Timestamp::now().as_second() as u64 > reloads()[0] + 3);
    assert_eq!(reloads().len(), 1);
    side.put(&slice("web", &["198.19.0.2", "!198.19.0.1"]));
    servers("203.0.113.1; virtual_server 203.0.113.1 80; lvs_method NAT; real_server 198.19.0.2 8080");
    assert_eq!(reloads().len(), 2);

    let (attack, missing) = (format!("{web}\n}}\nnotify /bin/true"), format!("{web}-gone"));
    let entries = json!({"203.0.113.1": format!("{web}:DR"), "203.0.113.2": "", "203.0.113.3": attack, "203.0.113.4": missing, "notify": web, "192.0.2.10": web});
    put_entries(&side, &entries);
    servers("203.0.113.1; 203.0.113.2; virtual_server 203.0.113.1 80; lvs_method DR; real_server 198.19.0.2 8080");
    side.shows(&events_from("vip"), "{..reason}", &"SkippedVirtualIP ".repeat(4));
    assert!(reloads().len() == 3 && reloads().is_sorted_by(|one, next| one < next), "{:?}", reloads());

    // The file is written, and the process ends before keepalived has been told.
    fs::write(folder.join("broken"), "").unwrap();
    side.tell("delete configmap vips");
    until(&false, || fs::read_to_string(folder.join("keepalived.conf")).unwrap().contains("203."));
    drop(running);
    fs::remove_file(folder.join("broken")).unwrap();
    let _running = start(&side, folder, 9, json!({}));
    servers("");
    assert!(reloads().len() > 3);
}

#[test]
fn nodes_rank_by_their_addresses_as_text_and_know_their_peers() {
    let side = prepare();
    put_entries(&side, &json!({"203.0.113.1": ""}));
    for (node, expected) in [
        (10, "priority 100; unicast_src_ip 192.0.2.10; 192.0.2.11; 192.0.2.9"),
        (11, "priority 101; unicast_src_ip 192.0.2.11; 192.0.2.10; 192.0.2.9"),
        (9, "priority 102; unicast_src_ip 192.0.2.9; 192.0.2.10; 192.0.2.11"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let _running = start(&side, folder.path(), node, json!({"unicast": true}));
        shows(folder.path(), &["priority", "unicast_src_ip", "192."], expected);
    }
}

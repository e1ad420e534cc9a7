use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::DynamicObject;
use kube_lookout::informer::{LookupError, ReadError};
use kube_lookout::selector::LabelSelector;
use kube_lookout::source::Encoding;
use kube_lookout::{Informers, Query, ResourceType, Scope};
use kube_lookout_testkit::eventually;
use serde::Deserialize;
use serde_json::json;

use crate::scripted::{self, Scripted, names, with};
use crate::served::{Served, Server, map};
use crate::{PATIENCE, expect};

#[derive(Deserialize)]
struct Slim {
    data: BTreeMap<String, String>,
}

#[tokio::test(start_paused = true)]
async fn every_type_of_reader_shares_one_watch_however_often_it_is_started() {
    let server = Server::new(&[]).await;
    server.put(&with(with(map("a"), "data.port", "443"), "metadata.labels", json!({"a": "1", "b": "2"}))).await;
    let informers = Informers::new(server.clone());
    let scope = |selector| Scope::all_namespaces().labels(selector).unwrap();
    let typed = informers.get::<ConfigMap>(scope("a=1,b=2"));
    informers.start();
    let dynamic = informers.get_as::<DynamicObject>(ResourceType::of::<ConfigMap>(), scope("b==2, a=1"));
    let slim = informers.get_as::<Slim>(ResourceType::namespaced("v1", "ConfigMap", "configmaps"), scope("a=1,b=2"));
    informers.start();

    slim.wait_for_sync(PATIENCE).await.unwrap();
    let read_typed = || typed.get("default", "a").unwrap().unwrap().decode().unwrap();
    assert_eq!(read_typed().data.as_ref().unwrap()["port"], "443");
    assert!(Arc::ptr_eq(&read_typed(), &read_typed()), "an object that is read again is kept");
    assert_eq!(dynamic.get("default", "a").unwrap().unwrap().decode().unwrap().data["data"]["port"], "443");
    assert_eq!(slim.get("default", "a").unwrap().unwrap().decode().unwrap().data["port"], "443");
    tokio::time::sleep(PATIENCE / 2).await;
    assert_eq!(server.requests().len(), 1);

    let _narrower = informers.get::<ConfigMap>(scope("a=1,b=2,c"));
    eventually(2, async || server.requests().len()).await;
    assert_eq!(server.requests()[1].labels, "a=1,b=2,c".parse().unwrap());
}

#[tokio::test]
async fn queries_follow_changes_of_label() {
    let labelled = |name, app: &str| with(map(name), "metadata.labels", json!({"app": app}));
    let elsewhere = with(labelled("c", "web"), "metadata.namespace", "one");
    let items = [labelled("a", "web"), labelled("b", "db"), elsewhere, map("d")];
    let Served { server, maps, mut events, .. } = Served::synced(&items).await;
    let find =
        |query: Query, selector: &str| names(&maps.list(&query.labels(selector.parse().unwrap())).unwrap()).join("");
    assert_eq!(
        ["app=web", "app in (web,db)", "app!=web", "!app"].map(|s| find(Query::all(), s)),
        ["ac", "abc", "bd", "d"]
    );
    assert_eq!(["default", "one", "none"].map(|name| find(Query::namespace(name), "app=web")), ["a", "c", ""]);

    server.put(&labelled("b", "web")).await;
    server.delete(&labelled("a", "web")).await;
    expect(&mut events, "~b -a").await;
    assert_eq!(["app=web", "app=db"].map(|selector| find(Query::all(), selector)), ["bc", ""]);
}

#[tokio::test]
async fn a_custom_index_follows_changes_and_reports_what_it_cannot_read() {
    let tagged = |name, tags: &str| with(map(name), "data.tags", tags);
    let Served { server, maps, mut events, .. } = Served::synced(&[tagged("a", "x y"), tagged("b", "y")]).await;
    let by_tag = maps.index(|map: Slim| map.data["tags"].split(' ').map(String::from).collect::<Vec<_>>());
    let find = |tag| names(&by_tag.get(tag).unwrap()).join("");
    assert_eq!(["x", "y", "z"].map(find), ["a", "ab", ""]);

    server.put(&tagged("a", "z")).await;
    server.put(&map("unfit")).await;
    expect(&mut events, "~a +unfit").await;
    let Err(LookupError::Incomplete { found, unfit, .. }) = by_tag.get("y") else {
        panic!("the unfit object went unreported")
    };
    assert_eq!((names(&found), unfit[0].key().name()), (vec!["b"], "unfit"));
    assert_eq!(maps.list(&Query::all()).unwrap().len(), 3);

    server.put(&tagged("unfit", "x")).await;
    expect(&mut events, "~unfit").await;
    assert_eq!(["x", "y", "z"].map(find), ["unfit", "b", "a"]);
}

#[tokio::test]
async fn a_namespace_outside_the_scope_is_an_error_and_never_empty() {
    let maps = Informers::new(Server::new(&["other"]).await).get::<ConfigMap>(Scope::namespaces(["default"]));
    maps.wait_for_sync(PATIENCE).await.unwrap();
    assert!(maps.get("default", "a").unwrap().is_none());
    assert!(matches!(maps.get("other", "a"), Err(ReadError::OutOfScope { .. })));
    assert!(matches!(maps.list(&Query::namespace("other")), Err(ReadError::OutOfScope { .. })));
}

#[tokio::test]
async fn survivors_that_are_moved_together_read_the_same_and_make_no_event() {
    let sibling = |number: u32| {
        with(
            with(scripted::map(&format!("map-{number}"), 1), "metadata.generateName", "map-"),
            "data.n",
            number.to_string(),
        )
    };
    let items: Vec<_> = (0..1100).map(sibling).collect();
    let (Scripted { maps, mut events, mut script, .. }, watch) = Scripted::synced(&items).await;
    let by_number = maps.index(|map: Slim| map.data.into_values());
    let survivor = || maps.get("default", "map-1099").unwrap().unwrap();
    let before = survivor();
    for item in &items[..1098] {
        watch.send("DELETED", item);
        events.next().await.unwrap();
    }

    // The move happens in the middle of a relist, which holds the entries from before it.
    watch.send("ERROR", &json!({"kind": "Status", "code": 410}));
    let relist = script.next().await.open(Encoding::Json);
    items[1098..].iter().for_each(|item| relist.send("ADDED", item));
    eventually(false, async || std::ptr::eq(survivor().name(), before.name())).await;
    let end = json!({"resourceVersion": "20", "annotations": {"k8s.io/initial-events-end": "true"}});
    relist.send("BOOKMARK", &json!({"metadata": end}));
    expect(&mut events, "Stale Live").await;
    assert_eq!(survivor().view::<ConfigMap>().unwrap(), before.view().unwrap());
    assert_eq!(names(&by_number.get("1099").unwrap()), ["map-1099"]);
}

#[tokio::test]
async fn the_selector_index_gives_what_a_scan_would() {
    let selectors = ["", "a=1", "a=1,b=2", "a in (1,2),!b", "b", "a!=1", "b=2,a notin (2)"];
    let Served { server, maps, mut events, .. } = Served::synced(&[]).await;
    let index = maps.selector_index(|view: Slim| view.data.get("selector").map(|text| text.parse()).transpose());
    let mut random = fastrand::Rng::with_seed(1);
    for step in 11..400_u32 {
        let (namespace, name) = (random.choice(["one", "two"]).unwrap(), format!("map-{}", random.u8(..8)));
        let mut object = with(with(map(&name), "metadata.namespace", namespace), "data.step", step.to_string());
        if let Some(selector) = selectors.get(random.usize(..=selectors.len())) {
            object["data"]["selector"] = (*selector).into();
        }
        for key in ["a", "b"].into_iter().filter(|_| fastrand::Rng::with_seed(step.into()).u8(..4) > 0) {
            object["metadata"]["labels"][key] = random.u8(1..3).to_string().into();
        }
        let is_deletion = random.u8(..4) == 0 && maps.get(namespace, &name).unwrap().is_some();
        if is_deletion {
            server.delete(&object).await;
        } else {
            server.put(&object).await;
        }
        let event = events.next().await.unwrap();

        let subject = event.objects().last().unwrap();
        let mut scanned = maps.list(&Query::namespace(namespace)).unwrap();
        scanned.retain(|map| {
            let selector = map.view::<Slim>().unwrap().data.remove("selector");
            selector.is_some_and(|text| text.parse::<LabelSelector>().unwrap().matches(&subject.labels()))
        });
        assert_eq!(names(&index.selecting(subject).unwrap()), names(&scanned));
    }

    server.put(&with(map("broken"), "data.selector", "a in")).await;
    let event = events.next().await.unwrap();
    assert!(index.selecting(event.objects().last().unwrap()).unwrap_err().to_string().contains("default/broken"));
}

//! Every state that a namespace's pods pass through, from a watch that does not lag.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use kube_lookout_testkit::Kubectl;
use serde_json::{Value, json};

use crate::objects::pod;
use crate::scenario::Side;

pub(crate) struct History {
    side: Kubectl,
    watch: Child,
    events: std::sync::mpsc::Receiver<String>,
    pods: BTreeMap<String, Value>,
}

/// What happened between two marks.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stretch {
    pub(crate) created: usize,
    pub(crate) deleted: usize,
    /// These leave out pods that are being deleted.
    pub(crate) most: usize,
    pub(crate) fewest_ready: usize,
    /// `+name` when it is created, `name` when it becomes ready, and `-name` when it has gone.
    pub(crate) story: Vec<String>,
}

impl History {
    /// It begins after the pods that there are already.
    pub(crate) fn of(side: &Kubectl) -> Self {
        let path = format!("/api/v1/namespaces/{}/pods?watch=1&resourceVersion=0", side.namespace());
        let mut watch = side.command().args(["get", "--raw", &path]).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, events) = std::sync::mpsc::channel();
        let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut this = Self { side: side.clone(), watch, events, pods: BTreeMap::new() };
        this.stretch();
        this
    }

    /// Since the last call. A pod of its own marks the present in the stream.
    pub(crate) fn stretch(&mut self) -> Stretch {
        self.side.put(&pod("zz-mark", json!({"spec": {"schedulerName": "none"}})));
        let (mut stretch, mut is_marked) = (Stretch { fewest_ready: usize::MAX, ..Stretch::default() }, false);
        let is_ready = |pod: &Value| {
            pod["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["type"] == "Ready" && it["status"] == "True")
        };
        loop {
            let Value::Object(mut event) = serde_json::from_str(&self.events.recv().unwrap()).unwrap() else {
                panic!("no event")
            };
            let (sort, pod) = (event["type"].as_str().unwrap().to_owned(), event["object"].take());
            let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
            match (&*sort, &*name) {
                ("DELETED", "zz-mark") if is_marked => return stretch,
                (_, "zz-mark") if !std::mem::replace(&mut is_marked, true) => {
                    _ = self.side.tell("delete pod zz-mark --wait=false")
                }
                (_, "zz-mark") => {}
                ("DELETED", _) => {
                    stretch.deleted += 1;
                    stretch.story.push(format!("-{name}"));
                    self.pods.remove(&name);
                }
                _ => {
                    stretch.created += usize::from(sort == "ADDED");
                    stretch.story.extend((sort == "ADDED").then(|| format!("+{name}")));
                    stretch
                        .story
                        .extend((is_ready(&pod) && !self.pods.get(&name).is_some_and(is_ready)).then(|| name.clone()));
                    self.pods.insert(name, pod);
                }
            }
            let staying = || self.pods.values().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
            stretch.most = stretch.most.max(staying().count());
            stretch.fewest_ready = stretch.fewest_ready.min(staying().filter(|pod| is_ready(pod)).count());
        }
    }

    pub(crate) fn created_and_deleted(&mut self) -> (usize, usize) {
        let Stretch { created, deleted, .. } = self.stretch();
        (created, deleted)
    }
}

impl Drop for History {
    fn drop(&mut self) {
        _ = self.watch.kill();
        _ = self.watch.wait();
    }
}

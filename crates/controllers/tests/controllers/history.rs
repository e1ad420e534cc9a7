//! Every state that a namespace's pods pass through, from a watch that does not lag.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use kube_lookout_testkit::Kubectl;
use serde_json::{Value, json};

use crate::objects::pod;
use crate::scenario::Side;

pub(crate) struct History {
    side: Kubectl,
    watch: Watch,
    version: String,
    pods: BTreeMap<String, Value>,
}

struct Watch(Child, Receiver<String>);

/// What happened between two marks.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stretch {
    pub(crate) created: usize,
    pub(crate) deleted: usize,
    /// These leave out pods that are being deleted.
    pub(crate) most: usize,
    pub(crate) fewest_ready: usize,
    /// `+name` when it is created, `name` when it becomes ready, and `-name` when it has been deleted and has stopped.
    pub(crate) story: Vec<String>,
}

impl History {
    /// It begins after the pods that there are already.
    pub(crate) fn of(side: &Kubectl) -> Self {
        let mut this =
            Self { side: side.clone(), watch: Watch::from(side, "0"), version: "0".into(), pods: BTreeMap::new() };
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
        let has_stopped = |pod: &Value| {
            !pod["metadata"]["deletionTimestamp"].is_null()
                && ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase)
        };
        loop {
            let (sort, pod) = self.next_event();
            let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
            match (&*sort, &*name) {
                ("DELETED", "zz-mark") if is_marked => return stretch,
                (_, "zz-mark") if !std::mem::replace(&mut is_marked, true) => {
                    _ = self.side.tell("delete pod zz-mark --wait=false")
                }
                (_, "zz-mark") => {}
                ("DELETED", _) => {
                    stretch.deleted += 1;
                    stretch
                        .story
                        .extend(self.pods.remove(&name).filter(|last| !has_stopped(last)).map(|_| format!("-{name}")));
                }
                _ => {
                    stretch.created += usize::from(sort == "ADDED");
                    stretch.story.extend((sort == "ADDED").then(|| format!("+{name}")));
                    stretch
                        .story
                        .extend((is_ready(&pod) && !self.pods.get(&name).is_some_and(is_ready)).then(|| name.clone()));
                    stretch.story.extend(
                        (has_stopped(&pod) && !self.pods.get(&name).is_some_and(has_stopped))
                            .then(|| format!("-{name}")),
                    );
                    self.pods.insert(name, pod);
                }
            }
            let staying = || self.pods.values().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
            stretch.most = stretch.most.max(staying().count());
            stretch.fewest_ready = stretch.fewest_ready.min(staying().filter(|pod| is_ready(pod)).count());
        }
    }

    /// A busy server ends a watch that falls behind, so it is resumed.
    fn next_event(&mut self) -> (String, Value) {
        let Ok(line) = self.watch.1.recv() else {
            assert!(self.watch.0.wait().unwrap().success());
            self.watch = Watch::from(&self.side, &self.version);
            return self.next_event();
        };
        let mut event: Value = serde_json::from_str(&line).unwrap();
        self.version = event["object"]["metadata"]["resourceVersion"].as_str().expect(&line).into();
        (event["type"].as_str().unwrap().into(), event["object"].take())
    }

    pub(crate) fn created_and_deleted(&mut self) -> (usize, usize) {
        let Stretch { created, deleted, .. } = self.stretch();
        (created, deleted)
    }
}

impl Watch {
    fn from(side: &Kubectl, version: &str) -> Self {
        let path = format!("/api/v1/namespaces/{}/pods?watch=1&resourceVersion={version}", side.namespace());
        let mut child = side.command().args(["get", "--raw", &path]).stdout(Stdio::piped()).spawn().unwrap();
        let ((sender, events), lines) = (channel(), BufReader::new(child.stdout.take().unwrap()).lines());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self(child, events)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

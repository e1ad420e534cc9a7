//! A scenario that is played under upstream's controllers and under Lookout's, in a namespace of its own.

use std::cell::Cell;
use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use kube_lookout::admin::Admin;
use kube_lookout_testkit::{Differential, Kubectl, Upstream};
use serde_json::{Value, json};

use crate::cluster::{COMPARED, Cluster};

const PATIENCE: Duration = Duration::from_secs(150);

static SHARED: LazyLock<Pair> = LazyLock::new(|| {
    let flags = "--horizontal-pod-autoscaler-sync-period=1s --pvclaimbinder-sync-period=1s";
    // A recount on a timer could fall between the admission of a pod and its storing, and so let in one too many.
    let quota = json!({"discoveryPeriod": "1s", "settlingDelay": "1h"});
    Pair::start(
        COMPARED,
        flags,
        json!({"hpa": {"period": "1s"}, "disruption": {"scalePeriod": "1s"}, "resourcequota": quota}),
    )
});

pub(crate) struct Pair {
    _upstream: [Upstream; 2],
    theirs: Cluster,
    ours: Cluster,
    admin: Admin,
}

impl Pair {
    pub(crate) fn start(controllers: &str, flags: &str, config: Value) -> Self {
        let [theirs, ours] =
            [(); 2].map(|()| std::thread::spawn(Cluster::start)).map(|started| started.join().unwrap());
        Self {
            _upstream: theirs.start_upstream(controllers, flags),
            admin: ours.start_ours(controllers, config),
            theirs,
            ours,
        }
    }

    /// Wording is free, and so is the choice among equal nodes. Each cluster has its own authority.
    pub(crate) fn scenario(&self) -> Scenario {
        let both = Differential::new(&self.theirs.plane, &self.ours.plane).unwrap();
        Scenario(
            ["message", "nodeName", "ca.crt", "kubernetes.io/description"]
                .into_iter()
                .fold(both, Differential::ignoring),
        )
    }
}

pub(crate) struct Scenario(Differential);

impl Scenario {
    pub(crate) fn new() -> Self {
        SHARED.scenario()
    }

    pub(crate) fn ignoring(self, member: &str) -> Self {
        Self(self.0.ignoring(member))
    }

    pub(crate) fn each<R: Send>(&self, step: impl Fn(&Kubectl) -> R + Sync) -> [R; 2] {
        self.0.each(step)
    }

    pub(crate) fn namespace(&self) -> String {
        let [namespace, _] = self.each(|side| side.namespace().to_owned());
        namespace
    }

    pub(crate) fn put(&self, manifest: &Value) {
        self.each(|side| side.put(manifest));
    }

    pub(crate) fn tell(&self, line: &str) {
        self.each(|side| side.tell(line));
    }

    pub(crate) fn shows(&self, what: &str, path: &str, expected: &str) {
        self.each(|side| side.shows(what, path, expected));
    }

    /// Like `shows`, for what upstream notices only when the object next changes, such as a new definition. So there, and only
    /// there, each look follows the patch that `change` makes of its number.
    pub(crate) fn shows_when_nudged(&self, what: &str, path: &str, expected: &str, change: fn(u32) -> Value) {
        self.each(|side| {
            if std::thread::current().name() == Some("candidate") {
                return side.shows(what, path, expected);
            }
            let looks = Cell::new(0);
            until(&expected.to_owned(), || {
                looks.set(looks.get() + 1);
                side.tell(&format!("patch {what} -p {}", change(looks.get())));
                side.read(what, path)
            });
        });
    }

    pub(crate) fn agree_on(&self, resources: &str) {
        self.0.agree_on(resources).unwrap();
    }
}

/// Whether the server has ever refused one of Lookout's writes as invalid.
pub(crate) fn has_sent_invalid_write() -> bool {
    SHARED.admin.metrics().contains("code=\"422\"")
}

/// For `shows`. The server records events of its own on Services, when its periodic repair races with their creation.
pub(crate) fn events_from(controller: &str) -> String {
    format!("events --field-selector=reportingComponent={controller}")
}

pub(crate) trait Side {
    /// Runs kubectl with the words of a line.
    fn tell(&self, line: &str) -> String;
    fn put(&self, manifest: &Value);
    /// Reads `what`, as `kubectl get` takes it, through a JSONPath template.
    fn read(&self, what: &str, path: &str) -> String;
    /// Waits until that gives some words, in any order.
    fn shows(&self, what: &str, path: &str, expected: &str);

    fn names(&self, what: &str) -> Vec<String> {
        self.read(what, "{.items[*].metadata.name}").split_whitespace().map(String::from).collect()
    }
}

impl Side for Kubectl {
    fn tell(&self, line: &str) -> String {
        self.run(line.split(' ')).unwrap()
    }

    fn put(&self, manifest: &Value) {
        self.run_with_input(
            ["apply", "--server-side", "--force-conflicts", "--validate=false", "-f=-"],
            manifest.to_string(),
        )
        .unwrap();
    }

    fn read(&self, what: &str, path: &str) -> String {
        let output = format!("-o=jsonpath={path}");
        self.run(["get", "--ignore-not-found", &output].into_iter().chain(what.split(' ')))
            .unwrap_or_else(|error| error.to_string())
    }

    fn shows(&self, what: &str, path: &str, expected: &str) {
        let sorted = |text: &str| {
            let mut words: Vec<_> = text.split_whitespace().collect();
            words.sort_unstable();
            (what, path, words.join(" "))
        };
        until(&sorted(expected), || sorted(&self.read(what, path)));
    }
}

pub(crate) fn until<T: PartialEq + Debug>(expected: &T, observe: impl Fn() -> T) {
    let began = Instant::now();
    loop {
        let observed = observe();
        if observed == *expected {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "expected {expected:?}, but it is still {observed:?}");
        // Each look runs kubectl, which would otherwise take the CPU from what is awaited.
        std::thread::sleep((began.elapsed() / 3).clamp(Duration::from_millis(200), Duration::from_secs(2)));
    }
}

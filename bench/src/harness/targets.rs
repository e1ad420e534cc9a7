//! What Lookout must reach on each row, and what it aims for.

use super::cluster::{Etcd, Workload, scenario};
use super::controllers::{HOLD, ROLL};
use super::dev::FILL;
use super::network::{CHANGE, RESOLVE};
use super::tenants::{FREEZE, IDLE, SYNC};

/// What Lookout's median is divided by.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Against {
    BestPeer,
    /// Leaves out lists that may be stale.
    BestConsistentPeer,
    ClientGo,
    Floor,
    /// The figure is judged as it is.
    Nothing,
}

#[derive(Clone, Copy)]
pub(super) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

pub(super) struct Target {
    pub(super) work: String,
    pub(super) scenario: String,
    pub(super) metric: &'static str,
    pub(super) against: Against,
    pub(super) must: Option<Bound>,
    pub(super) aim: Option<Bound>,
}

pub(super) fn all() -> Vec<Target> {
    use Against::*;
    use Workload::*;

    let (most, least) = (|limit| Some(Bound::AtMost(limit)), |limit| Some(Bound::AtLeast(limit)));
    let mut targets = Vec::new();
    let mut add = |work: &str, scenario: &str, metric, against, must, aim| {
        targets.push(Target { work: work.into(), scenario: scenario.into(), metric, against, must, aim });
    };
    for (etcd, note) in [(Etcd::Current, ""), (Etcd::Old, ", etcd 3.4")] {
        let mut sync = |work: &str, workload: Workload, metric, against, must, aim| {
            add(&format!("{work}: {}{note}", workload.name()), &scenario(workload, etcd), metric, against, must, aim);
        };
        for (workload, must, aim) in [(Pods, 8.0, 16.0), (LonePods, 6.0, 10.0), (Applications, 6.0, 12.0)] {
            sync("Peak RSS", workload, "peak", BestPeer, most(1.0 / must), most(1.0 / aim));
        }
        for (workload, must) in [(Pods, 2.0), (Applications, 3.0)] {
            sync("CPU to synced", workload, "cpu", BestPeer, most(1.0 / must), None);
            sync("CPU to synced", workload, "cpu", Floor, None, most(1.3));
            if etcd == Etcd::Current {
                sync("Wall time", workload, "wall", BestConsistentPeer, most(1.0), None);
                sync("Wall time", workload, "wall", Floor, None, most(1.1));
            }
        }
    }
    const MIB: f64 = (1 << 20) as f64;
    // 10% is the smaller allowance for any process under 80 MiB.
    add("Extra peak in five relists", "Five relists", "extra", Nothing, most(8.0 * MIB), None);
    add("The same, as a share", "Five relists", "growth", Nothing, None, most(0.02));
    add(
        "Label query, all pods in one namespace",
        "Query pods in one namespace",
        "query",
        BestPeer,
        most(0.05),
        most(0.005),
    );
    add("Label query, pods in many namespaces", "Query pods", "query", BestPeer, None, None);
    add("Read a header", "Read pods", "header", ClientGo, most(3.0), most(1.0));
    add("Read a pod again", "Read pods", "repeated", ClientGo, most(3.0), most(1.0));
    add("First slim view, against an unmarshal", "Read pods", "view", ClientGo, most(0.2), most(0.05));
    add("First whole read, against an unmarshal", "Read pods", "whole", ClientGo, most(1.0), most(0.5));
    add("Work queue", "Work queue", "rate", ClientGo, least(1.5), least(4.0));
    add("Update events for each CPU second", "Update events", "events", BestPeer, least(3.0), least(8.0));
    add("p99 at 5,000 events/s", "Paced events", "p99", BestPeer, most(1.0), most(1.0 / 3.0));
    add("RSS after churn, against fresh", "Churn", "churned", Nothing, most(1.3), most(1.1));
    add("Cache memory returned after 99% go", "Churn", "returned", Nothing, least(0.5), None);
    add("Ten times the pods: time", "Ten times the pods", "more time", Nothing, most(11.0), None);
    add("Ten times the pods: memory", "Ten times the pods", "more memory", Nothing, most(11.0), None);
    add("Ten times the pods: peak RSS", "Ten times the pods", "peak", Nothing, None, most(300.0 * MIB));
    add("Typed scan of every pod", "Read pods", "scan", BestPeer, None, None);
    add("Secrets, against their wire size", "Hold Secrets", "overhead", Nothing, most(1.15), None);
    add("Controllers holding pods: peak RSS", HOLD, "peak", BestPeer, most(0.2), most(0.1));
    add("Controllers rolling Deployments: CPU", ROLL, "cpu", BestPeer, most(0.5), None);
    add("The same: writes", ROLL, "writes", BestPeer, most(1.0), None);
    add("The same: wall time", ROLL, "wall", BestPeer, most(1.0), None);
    add("`dev` filling 1,000 nodes with 10,000 pods: wall time", FILL, "wall", BestPeer, None, None);
    add("The same: peak RSS", FILL, "peak", BestPeer, None, None);
    add("The same: CPU", FILL, "cpu", BestPeer, None, None);
    add("A pod's change among 5,000 Services: CPU", CHANGE, "cpu", BestPeer, None, None);
    add("The same, against 10 Services", CHANGE, "more time", Nothing, most(1.2), None);
    add("DNS queries among 10,000 Services", RESOLVE, "queries", Nothing, None, None);
    add("The same, against 100 Services", RESOLVE, "kept", Nothing, least(0.8), None);
    add("Tenant syncer: peak RSS for each pod", SYNC, "bytes each", Nothing, most(8000.0), None);
    add("RSS for each of 100 idle tenants", IDLE, "bytes each", Nothing, None, None);
    add("The same: sockets", IDLE, "sockets each", Nothing, None, None);
    add("Two tenants' latency while a third is frozen", FREEZE, "latency", Nothing, None, None);
    add("The same, against before", FREEZE, "more time", Nothing, most(1.2), None);
    targets
}

//! The controllers of nodes, roles and endpoints, and the scheduler's preemption.

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::ResourceExt;
use serde_json::json;

use crate::built_in::simulation;
use crate::objects::{
    aggregated_role, manual_endpoints, merged, object, pod, pod_spec, role_part, service_without_selector,
};

#[test]
fn role_aggregation() {
    simulation("clusterrole-aggregation", "").explore(async |cluster| {
        for role in [aggregated_role("all"), role_part("a", "all", &["pods"]), role_part("b", "all", &["nodes"])] {
            cluster.apply_object(&role).await?;
        }
        cluster.delete::<ClusterRole>("a").await?;
        cluster.settle().await?;
        assert_eq!(json!(cluster.get::<ClusterRole>("all").await?)["rules"], role_part("", "", &["nodes"])["rules"]);
        Ok(())
    });
}

#[test]
fn endpoint_slice_mirroring() {
    simulation("endpointslicemirroring", "").explore(async |cluster| {
        cluster.apply_object(&service_without_selector("db")).await?;
        cluster.apply_object(&manual_endpoints("db", &["192.0.2.1", "2001:db8::1"])).await?;
        cluster.apply_object(&manual_endpoints("db", &["192.0.2.2"])).await?;
        cluster.settle().await?;
        assert_eq!(cluster.list::<EndpointSlice>().await?.len(), 1);
        Ok(())
    });
}

#[test]
fn node_lifecycle() {
    let simulation = simulation("nodelifecycle", "").nodes(2).node_heartbeats();
    simulation.quiet_period(std::time::Duration::from_secs(120)).explore(async |cluster| {
        cluster.apply_object(&pod("web", json!({"spec": {"nodeName": "node-1"}}))).await?;
        for (failed, taints) in [(json!("true"), 2), (json!(null), 0)] {
            cluster.patch::<Node>("node-1", json!({"metadata": {"annotations": {"lookout/failed": failed}}})).await?;
            cluster.sleep(std::time::Duration::from_secs(if taints > 0 { 150 } else { 10 })).await;
            cluster.settle().await?;
            let nodes = cluster.list::<Node>().await?;
            let counts =
                Vec::from_iter(nodes.iter().map(|node| json!(node.spec)["taints"].as_array().map_or(0, Vec::len)));
            assert_eq!(counts, [taints, 0]);
        }
        Ok(())
    });
}

#[test]
fn taint_eviction() {
    simulation("taint-eviction", "").nodes(1).explore(async |cluster| {
        let pods = kube::Api::<Pod>::default_namespaced(cluster.client());
        for (name, seconds) in [("brief", json!(3)), ("lasting", json!(null))] {
            let toleration =
                json!({"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
            let pod = pod(name, json!({"spec": {"nodeName": "node-1", "tolerations": [toleration]}}));
            pods.create(&Default::default(), &serde_json::from_value(pod)?).await?;
        }
        cluster.patch::<Node>("node-1", json!({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}})).await?;
        cluster.settle().await?;
        assert_eq!(Vec::from_iter(cluster.list::<Pod>().await?.iter().map(Pod::name_any)), ["lasting"]);
        Ok(())
    });
}

#[test]
fn preemption_takes_no_more_than_it_needs() {
    simulation("scheduler", "").nodes(1).explore(async |cluster| {
        let pods = kube::Api::<Pod>::default_namespaced(cluster.client());
        for (name, value) in [("low", 1), ("middle", 2), ("high", 3)] {
            cluster
                .apply_object(&object("scheduling.k8s.io/v1", "PriorityClass", name, json!({"value": value})))
                .await?;
            let pod = pod(name, json!({"spec": merged(pod_spec("16"), json!({"priorityClassName": name}))}));
            pods.create(&Default::default(), &serde_json::from_value(pod)?).await?;
            cluster.settle().await?;
        }
        assert_eq!(Vec::from_iter(cluster.list::<Pod>().await?.iter().map(Pod::name_any)), ["high", "middle"]);
        Ok(())
    });
}

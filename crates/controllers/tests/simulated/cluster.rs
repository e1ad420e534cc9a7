//! The controllers of nodes, roles and endpoints, and the scheduler's preemption.

use k8s_openapi::api::core::v1::{Node, Pod, Secret, ServiceAccount};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::ResourceExt;
use kube_lookout_controllers::Config;
use kube_lookout_testkit::simulation::Fault;
use serde_json::json;

use crate::built_in::{configured, simulation};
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

/// The key is RSA, since an ECDSA signature is random and no seed could replay it.
#[test]
fn legacy_token() {
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, openssl::rsa::Rsa::generate(2048).unwrap().private_key_to_pem().unwrap()).unwrap();
    let config = Config::default().set("serviceaccount-token", "privateKeyFile", key.path().to_str()).unwrap();
    // An account that is made again loses its Secret, unless the two are made too quickly for that to be seen.
    configured("serviceaccount-token", config).without(Fault::Recreate).explore(async |cluster| {
        for name in ["kept", "deleted"] {
            cluster.apply_object(&crate::objects::object("v1", "ServiceAccount", name, json!({}))).await?;
            cluster.apply_object(&crate::objects::token_secret(name, name)).await?;
        }
        cluster.delete::<ServiceAccount>("deleted").await?;
        cluster.settle().await?;
        let secrets = cluster.list::<Secret>().await?;
        assert_eq!(Vec::from_iter(secrets.iter().map(|it| it.name_any())), ["kept"]);
        assert!(json!(secrets[0])["data"]["token"].is_string());
        Ok(())
    });
}

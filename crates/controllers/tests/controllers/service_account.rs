use kube_lookout_testkit::eventually;

use crate::cluster::CLUSTER;

#[tokio::test]
async fn a_deleted_default_account_is_replaced_unless_its_namespace_is_going() {
    let (going, staying) = (CLUSTER.namespace().await, CLUSTER.namespace().await);
    let uid = "get serviceaccount default --ignore-not-found -o jsonpath={.metadata.uid}";
    let first = staying.run(uid);
    going.run(&format!("delete namespace {} --wait=false", going.kubectl.namespace()));
    going.run("delete serviceaccount default");
    staying.run("delete serviceaccount default --wait=false");
    eventually(true, async || !["", &first].contains(&&*staying.run(uid))).await;
    assert_eq!(going.run(uid), "");
}

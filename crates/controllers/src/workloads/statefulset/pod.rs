//! The identity of a StatefulSet's pod: its name, labels, host name and volumes.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube_lookout::Object;
use kube_lookout::context::{Error, Patch};
use serde_json::{Value, json};

use super::plan::{Numbered, Pods};
use super::{Context, claims};
use crate::workloads::member::Member;
use crate::workloads::revisions::Revision;

const NAME: &str = "statefulset.kubernetes.io/pod-name";
const INDEX: &str = "apps.kubernetes.io/pod-index";
const REVISION: &str = "controller-revision-hash";

pub(super) fn name(set: &StatefulSet, ordinal: i64) -> String {
    format!("{}-{ordinal}", set.name_any())
}

pub(super) fn ordinal(set: &str, pod: &str) -> Option<i64> {
    let digits = pod.strip_prefix(set)?.strip_prefix('-')?;
    digits.parse::<u32>().ok().filter(|ordinal| ordinal.to_string() == digits).map(i64::from)
}

pub(super) fn by_ordinal(set: &str, pods: &[Object<Pod>]) -> Result<Pods, Error> {
    let read = |(ordinal, pod): (i64, &Object<Pod>)| {
        let (revision, has_identity) =
            (pod.labels().get(REVISION).unwrap_or_default().into(), pod.labels().get(NAME) == Some(pod.name()));
        Ok((ordinal, Numbered { member: Member::read(pod)?, revision, has_identity }))
    };
    pods.iter().filter_map(|pod| Some((ordinal(set, pod.name())?, pod))).map(read).collect()
}

pub(super) fn manifest(set: &StatefulSet, ordinal: i64, revision: &Revision) -> Value {
    let (name, mut pod) = (name(set, ordinal), revision.template.pod(&format!("{}-", set.name_any())));
    for (label, value) in [(NAME, &name), (INDEX, &ordinal.to_string()), (REVISION, &revision.name)] {
        pod["metadata"]["labels"][label] = json!(value);
    }
    let claimed = claims::names(set, ordinal)
        .map(|(volume, claim)| json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}));
    let mut volumes: Vec<_> = claimed.collect();
    for volume in pod["spec"]["volumes"].as_array().into_iter().flatten() {
        if !volumes.iter().any(|claimed| claimed["name"] == volume["name"]) {
            volumes.push(volume.clone());
        }
    }
    pod["spec"]["volumes"] = volumes.into();
    (pod["spec"]["hostname"], pod["spec"]["subdomain"]) = (json!(name), json!(set.spec.service_name));
    pod["metadata"]["name"] = name.into();
    pod
}

/// An adopted pod may lack them.
pub(super) async fn mend_labels(
    ordinal: i64,
    Numbered { member, has_identity, .. }: &Numbered,
    cx: &Context,
) -> Result<(), Error> {
    if !has_identity && member.is_active() {
        let patch = json!({"metadata": {"labels": {NAME: member.name, INDEX: ordinal.to_string()}}});
        cx.patch(member.target(cx.object().namespace()), Patch::Merge(patch)).await?;
    }
    Ok(())
}

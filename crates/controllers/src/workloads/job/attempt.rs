//! One of a Job's pods, as far as it bears on the Job.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::{JobSpec, PodFailurePolicyRule};
use k8s_openapi::api::core::v1::Pod;
use kube_lookout::Object;
use kube_lookout::cache::DecodeError;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::workloads::member::{Condition, Member, Moment, Phase};
use crate::workloads::template::{Template, push};

pub(super) const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
const LONGEST_PREFIX: usize = 58;

#[derive(Debug, Default)]
pub(super) struct Attempt {
    pub(super) member: Member,
    /// It has the finalizer, and so has not been counted.
    pub(super) is_tracked: bool,
    /// `None` unless the Job is indexed, and has this index.
    pub(super) index: Option<u32>,
    pub(super) failure: Option<Failure>,
    pub(super) finished: Timestamp,
    pub(super) restarts: i64,
    /// Those of its index, before it.
    pub(super) earlier: Failures,
}

/// What the Job's policy makes of a failed pod.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Failure {
    Count,
    Ignore,
    FailIndex,
    FailJob,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Failures {
    pub(super) counted: u32,
    pub(super) ignored: u32,
}

/// A pod to create.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Order {
    pub(super) index: Option<u32>,
    /// Only if the Job limits them for each index.
    pub(super) earlier: Option<Failures>,
}

pub(super) fn is_indexed(spec: &JobSpec) -> bool {
    spec.completion_mode.as_deref() == Some("Indexed")
}

/// Whether a pod that is being deleted keeps its place until it has ended.
pub(super) fn awaits_terminating(spec: &JobSpec) -> bool {
    spec.pod_replacement_policy.as_deref() == Some("Failed") || spec.pod_failure_policy.is_some()
}

impl Attempt {
    pub(super) fn read_all(spec: &JobSpec, pods: &[Object<Pod>]) -> Result<Vec<Self>, DecodeError> {
        pods.iter().map(|pod| Self::read(spec, pod)).collect()
    }

    fn read(spec: &JobSpec, pod: &Object<Pod>) -> Result<Self, DecodeError> {
        let (member, View { metadata, status }) = (Member::read(pod)?, pod.view()?);
        let number = |annotation: &str| metadata.annotations.get(annotation)?.parse::<u32>().ok();
        let has_failed = member.phase == Phase::Failed || member.is_terminating() && !awaits_terminating(spec);
        let mut rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
        let completions = spec.completions.filter(|_| is_indexed(spec)).unwrap_or(0);

        let exited =
            status.containers().filter_map(|container| container.state.terminated.as_ref()?.finished_at.0).max();
        let unready = || status.conditions.iter().find(|it| it.is("Ready", "False"))?.last_transition_time.0;
        let deleted = || {
            metadata
                .deletion_timestamp
                .0?
                .checked_sub(SignedDuration::from_secs(metadata.deletion_grace_period_seconds))
                .ok()
        };
        Ok(Self {
            is_tracked: metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER),
            index: number(INDEX).filter(|&index| i64::from(index) < completions.into()),
            failure: has_failed.then(|| rules.find_map(|rule| status.verdict(rule)).unwrap_or(Failure::Count)),
            finished: exited
                .filter(|_| member.phase.is_terminal())
                .or_else(deleted)
                .or_else(unready)
                .unwrap_or(member.created),
            restarts: status.containers().map(|container| container.restart_count).sum(),
            earlier: Failures {
                counted: number(FAILURES).unwrap_or(0),
                ignored: number(IGNORED_FAILURES).unwrap_or(0),
            },
            member,
        })
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.member.phase == Phase::Succeeded
    }

    /// Those of its index, with its own.
    pub(super) fn failures(&self) -> Failures {
        let Failures { counted, ignored } = self.earlier;
        match self.failure {
            Some(Failure::Ignore) => Failures { counted, ignored: ignored.saturating_add(1) },
            _ => Failures { counted: counted.saturating_add(1), ignored },
        }
    }
}

impl Failures {
    pub(super) fn all(self) -> u32 {
        self.counted.saturating_add(self.ignored)
    }
}

impl Order {
    pub(super) fn manifest(&self, job: &str, template: &Template) -> Value {
        let mut pod = template.pod(&format!("{job}-"));
        push(&mut pod["metadata"]["finalizers"], json!(FINALIZER));
        let Some(index) = self.index.map(|index| index.to_string()) else { return pod };

        let stem: String = job.chars().take(LONGEST_PREFIX - index.len() - 2).collect();
        pod["spec"]["hostname"] = json!(format!("{job}-{index}"));
        let metadata = &mut pod["metadata"];
        metadata["generateName"] = json!(format!("{stem}-{index}-"));
        (metadata["labels"][INDEX], metadata["annotations"][INDEX]) = (json!(index), json!(index));
        if let Some(Failures { counted, ignored }) = self.earlier {
            metadata["annotations"][FAILURES] = json!(counted.to_string());
            metadata["annotations"][IGNORED_FAILURES] = json!((ignored > 0).then(|| ignored.to_string()));
        }
        let variable = json!({"name": INDEX_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.labels['{INDEX}']")}}});
        for list in ["initContainers", "containers"] {
            for container in pod["spec"][list].as_array_mut().into_iter().flatten() {
                if !container["env"].as_array().into_iter().flatten().any(|set| set["name"] == INDEX_VARIABLE) {
                    push(&mut container["env"], variable.clone());
                }
            }
        }
        pod
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct View {
    metadata: Metadata,
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    deletion_timestamp: Moment,
    deletion_grace_period_seconds: i64,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_count: i64,
    state: State,
}

#[derive(Deserialize, Default)]
struct State {
    terminated: Option<Exit>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Exit {
    exit_code: i32,
    finished_at: Moment,
}

impl Status {
    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.container_statuses.iter().chain(&self.init_container_statuses)
    }

    /// `None` if the rule does not match.
    fn verdict(&self, rule: &PodFailurePolicyRule) -> Option<Failure> {
        let exit_matches = rule.on_exit_codes.iter().any(|wanted| {
            let named =
                self.containers().filter(|it| wanted.container_name.as_ref().is_none_or(|name| *name == it.name));
            let mut codes = named.filter_map(|container| Some(container.state.terminated.as_ref()?.exit_code));
            codes.any(|code| code != 0 && wanted.values.contains(&code) == (wanted.operator == "In"))
        });
        let condition_matches = rule.on_pod_conditions.iter().flatten().any(|wanted| {
            self.conditions
                .iter()
                .any(|condition| condition.is(&wanted.type_, wanted.status.as_deref().unwrap_or("True")))
        });
        let actions = [
            ("Count", Failure::Count),
            ("Ignore", Failure::Ignore),
            ("FailIndex", Failure::FailIndex),
            ("FailJob", Failure::FailJob),
        ];
        let (_, failure) = actions.into_iter().find(|(name, _)| *name == rule.action)?;
        (exit_matches || condition_matches).then_some(failure)
    }
}

//! The members, as their profiles describe them, and which of them an object selects.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use kube::ResourceExt;
use serde::Deserialize;

use crate::multicluster::health::HEALTHY;

const SELECTOR: &str = "federation.alpha.kubernetes.io/cluster-selector";

/// A view of a ClusterProfile.
#[derive(Deserialize, PartialEq)]
pub(super) struct Member {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, PartialEq)]
struct Metadata {
    namespace: String,
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

pub(super) struct Selector(Vec<Requirement>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Deserialize, Clone, Copy)]
enum Operator {
    #[serde(alias = "in", alias = "=", alias = "==")]
    In,
    #[serde(alias = "notin", alias = "!=")]
    NotIn,
    #[serde(alias = "exists")]
    Exists,
    #[serde(alias = "!")]
    DoesNotExist,
    #[serde(alias = "gt", alias = ">")]
    Gt,
    #[serde(alias = "lt", alias = "<")]
    Lt,
}

impl Member {
    pub(super) fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// One that nothing probes is taken to be.
    pub(super) fn is_ready(&self) -> bool {
        self.status.conditions.iter().all(|it| it.r#type != HEALTHY || it.status == "True")
    }
}

impl Selector {
    /// A mistake must not select nothing, which would delete every copy.
    pub(super) fn of(object: &impl ResourceExt) -> anyhow::Result<Self> {
        let Some(text) = object.annotations().get(SELECTOR) else { return Ok(Self(Vec::new())) };
        let requirements: Vec<Requirement> =
            serde_json::from_str(text).with_context(|| format!("{SELECTOR} is malformed"))?;
        for Requirement { key, operator, values } in &requirements {
            match (operator, &values[..]) {
                (Operator::In | Operator::NotIn, [_, ..]) | (Operator::Exists | Operator::DoesNotExist, []) => {}
                (Operator::Gt | Operator::Lt, [bound]) if bound.parse::<i64>().is_ok() => {}
                _ => bail!("{SELECTOR} has values for {key:?} that do not suit its operator"),
            }
        }
        Ok(Self(requirements))
    }

    pub(super) fn matches(&self, member: &Member) -> bool {
        self.0.iter().all(|Requirement { key, operator, values }| {
            let value = member.metadata.labels.get(key);
            let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
            match operator {
                Operator::In => value.is_some_and(|value| values.contains(value)),
                Operator::NotIn => value.is_none_or(|value| !values.contains(value)),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
                Operator::Gt => order().is_some_and(|order| order.is_gt()),
                Operator::Lt => order().is_some_and(|order| order.is_lt()),
            }
        })
    }
}

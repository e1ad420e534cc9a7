//! Reads the three metrics APIs. Amounts are in thousandths.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::MetricIdentifier;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_lookout::selector::LabelSelector;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::workloads::member::Moment;
use crate::{parse_duration, quantity};

const DEADLINE: Duration = Duration::from_secs(20);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*');
/// Sums of these cannot overflow.
const LARGEST: u128 = 1 << 80;

pub(super) struct Sample {
    pub(super) value: u128,
    pub(super) time: Timestamp,
    pub(super) window: Duration,
}

/// By the name of a pod.
pub(super) type Samples = BTreeMap<String, Sample>;

pub(super) struct Metrics<'a> {
    pub(super) client: kube::Client,
    pub(super) namespace: &'a str,
}

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

/// Of any of the APIs.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    #[serde(alias = "describedObject")]
    metadata: Named,
    timestamp: Moment,
    window: serde_json::Value,
    containers: Vec<Named>,
    value: Quantity,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Named {
    name: String,
    usage: BTreeMap<String, Quantity>,
}

impl Metrics<'_> {
    /// A pod is left out unless all its containers, or the one that is named, report the resource.
    pub(super) async fn resource(
        &self,
        resource: &str,
        container: Option<&str>,
        pods: &LabelSelector,
    ) -> anyhow::Result<Samples> {
        let items = self.get("metrics.k8s.io/v1beta1", &["pods"], [Some(pods.to_string()), None]).await?;
        let sample = |item: Item| {
            let counted = item.containers.iter().filter(|it| container.is_none_or(|name| name == it.name));
            let used: Vec<_> = counted.map(|it| amount(it.usage.get(resource)?).ok()).collect::<Option<_>>()?;
            Some(item.sample(used.into_iter().reduce(|sum, more| sum + more)?))
        };
        Ok(items.into_iter().filter_map(sample).collect())
    }

    pub(super) async fn of_pods(&self, metric: &MetricIdentifier, pods: &LabelSelector) -> anyhow::Result<Samples> {
        let items = self.custom(&["pods", "*", &metric.name], Some(pods.to_string()), metric).await?;
        items.into_iter().map(|item| amount(&item.value).map(|value| item.sample(value))).collect()
    }

    /// `object` is its resource and name, or `None` for the namespace itself.
    pub(super) async fn of_object(&self, metric: &MetricIdentifier, object: Option<[&str; 2]>) -> anyhow::Result<u128> {
        let path = [object.as_ref().map_or(&["metrics"][..], |object| object), &[&metric.name]].concat();
        amount(&self.custom(&path, None, metric).await?.first().context("the metric has no value")?.value)
    }

    pub(super) async fn external(&self, metric: &MetricIdentifier) -> anyhow::Result<u128> {
        let items = self.get("external.metrics.k8s.io/v1beta1", &[&metric.name], [selector_of(metric)?, None]).await?;
        anyhow::ensure!(!items.is_empty(), "the metric has no value");
        items.iter().map(|item| amount(&item.value)).sum()
    }

    async fn custom(
        &self,
        path: &[&str],
        objects: Option<String>,
        metric: &MetricIdentifier,
    ) -> anyhow::Result<Vec<Item>> {
        let selectors = [objects, selector_of(metric)?];
        match self.get("custom.metrics.k8s.io/v1beta2", path, selectors.clone()).await {
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                self.get("custom.metrics.k8s.io/v1beta1", path, selectors).await
            }
            read => read,
        }
    }

    async fn get(&self, api: &str, path: &[&str], selectors: [Option<String>; 2]) -> anyhow::Result<Vec<Item>> {
        anyhow::ensure!(
            path.iter().all(|step| !["", ".", ".."].contains(step) && !step.contains('/')),
            "{path:?} cannot name a metric"
        );
        let path: String = path.iter().map(|step| format!("/{}", utf8_percent_encode(step, ESCAPED))).collect();
        let parameter =
            |(name, value): (&str, Option<String>)| Some(format!("{name}={}", utf8_percent_encode(&value?, ESCAPED)));
        let query: Vec<_> =
            ["labelSelector", "metricLabelSelector"].into_iter().zip(selectors).filter_map(parameter).collect();
        let request =
            http::Request::get(format!("/apis/{api}/namespaces/{}{path}?{}", self.namespace, query.join("&")));
        let reply = tokio::time::timeout(DEADLINE, self.client.request::<List>(request.body(Vec::new())?)).await;
        let list =
            reply.with_context(|| format!("{api} gave no answer"))?.with_context(|| format!("cannot read {api}"))?;
        Ok(list.items.unwrap_or_default())
    }
}

impl Item {
    fn sample(self, value: u128) -> (String, Sample) {
        let window = self.window.as_str().and_then(parse_duration).unwrap_or_default();
        (self.metadata.name, Sample { value, time: self.timestamp.0.unwrap_or_default(), window })
    }
}

pub(super) fn amount(quantity: &Quantity) -> anyhow::Result<u128> {
    quantity::millis(quantity)
        .map(|amount| amount.min(LARGEST))
        .with_context(|| format!("{:?} is not an amount from zero up", quantity.0))
}

fn selector_of(metric: &MetricIdentifier) -> anyhow::Result<Option<String>> {
    Ok(metric.selector.as_ref().map(LabelSelector::try_from).transpose()?.map(|selector| selector.to_string()))
}

//! Conversion between the versions of custom resources.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::review::{Refusal, decode, encode};
use crate::cluster::text;
use crate::controller::ReconcileError;

type Convert = Box<dyn Fn(&Value) -> Result<BoxFuture<'static, Result<Value, Refusal>>, Refusal> + Send + Sync>;

/// Functions from one version of a custom resource to another.
///
/// They are chained by the shortest way, so it is enough to convert each version to and from one other. Each must carry
/// the object's `metadata` over. A field that its types lack is lost.
#[derive(Default)]
#[must_use]
pub struct Conversions(Vec<Step>);

struct Step {
    kind: String,
    from: String,
    to: String,
    convert: Convert,
}

impl Conversions {
    /// Adds one direction.
    pub fn with<A, B, F, E>(mut self, convert: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: Resource<DynamicType = ()> + DeserializeOwned,
        B: Resource<DynamicType = ()> + Serialize + 'static,
        F: Future<Output = Result<B, E>> + Send + 'static,
        E: ReconcileError,
    {
        let finish = |outcome: Result<B, E>| encode(&outcome.map_err(Refusal::by_handler)?);
        let convert: Convert = Box::new(move |object| Ok(convert(decode(object)?).map(finish).boxed()));
        self.0.push(Step {
            kind: A::kind(&()).into(),
            from: A::api_version(&()).into(),
            to: B::api_version(&()).into(),
            convert,
        });
        self
    }

    pub(super) async fn answer(self: Arc<Self>, mut request: Value) -> Value {
        let (Value::Array(mut objects), Some(wanted)) =
            (request["objects"].take(), request["desiredAPIVersion"].as_str())
        else {
            return Refusal::bad_request("the review lacks `objects` or `desiredAPIVersion`").of_conversion();
        };
        for object in &mut objects {
            if let Err(refusal) = self.convert(object, wanted).await {
                return refusal.about(format_args!("cannot convert {:?}", text(object, "name"))).of_conversion();
            }
        }
        let mut response = json!({ "result": { "status": "Success" } });
        response["convertedObjects"] = objects.into();
        response
    }

    async fn convert(&self, object: &mut Value, wanted: &str) -> Result<(), Refusal> {
        let [kind, version] = ["kind", "apiVersion"].map(|member| object[member].as_str().unwrap_or_default());
        let no_way =
            || Refusal::internal(format_args!("the webhook has no conversion of {kind} from {version} to {wanted}"));
        for step in self.way(kind, version, wanted).ok_or_else(no_way)? {
            let Value::Object(mut converted) = (step.convert)(object)?.await? else {
                return Err(Refusal::internal("the webhook's result is not an object"));
            };
            converted.extend([("apiVersion".into(), json!(step.to)), ("kind".into(), json!(step.kind))]);
            *object = converted.into();
        }
        Ok(())
    }

    fn way(&self, kind: &str, from: &str, to: &str) -> Option<Vec<&Step>> {
        let (mut ways, mut reached) = (VecDeque::from([(from, Vec::new())]), BTreeSet::from([from]));
        while let Some((version, way)) = ways.pop_front() {
            if version == to {
                return Some(way);
            }
            for step in self.0.iter().filter(|step| step.kind == kind && step.from == version) {
                if reached.insert(&step.to) {
                    ways.push_back((&step.to, [&way[..], &[step]].concat()));
                }
            }
        }
        None
    }
}

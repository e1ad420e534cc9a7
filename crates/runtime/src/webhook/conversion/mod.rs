//! Conversion between the versions of custom resources.

mod coverage;
mod examples;
mod mismatch;
mod origin;
mod partial;
mod placeholders;
mod pointer;
mod probe;
mod step;
#[cfg(test)]
mod tests;
mod trim;
mod variation;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::examples::Examples;
use self::step::Step;
use super::review::Refusal;
use crate::cluster::text;
use crate::controller::ReconcileError;

/// Functions from one version of a custom resource to another.
///
/// They are chained by the shortest way, so it is enough to convert each version to and from one other. Each must carry
/// the object's `metadata` over. A field that its types lack is lost, and a warning in the log names it.
///
/// Server-side apply also sends objects with fields left out. A function still gets a whole value, with placeholders in
/// the missing fields, and is called again with other values to find the fields of its result that come from those. They
/// are left out of the answer. So a function should be quick, have no side effects, and return an error, not panic, for
/// a value that it cannot convert. An object that is being stored or read gets no placeholders: it must fit the type.
#[derive(Default)]
#[must_use]
pub struct Conversions {
    steps: Vec<Step>,
    examples: Examples,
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
        self.steps.push(Step::new(convert));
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
        let steps = self.way(kind, version, wanted).ok_or_else(no_way)?;
        if steps.is_empty() || origin::is_for_storage(object) {
            for step in steps {
                step.log_losses(object);
                *object = step.run(object).await?;
            }
        } else {
            *object = partial::convert(&steps, &self.examples, object).await?;
        }
        Ok(())
    }

    fn way(&self, kind: &str, from: &str, to: &str) -> Option<Vec<&Step>> {
        let (mut ways, mut reached) = (VecDeque::from([(from, Vec::new())]), BTreeSet::from([from]));
        while let Some((version, way)) = ways.pop_front() {
            if version == to {
                return Some(way);
            }
            for step in self.steps.iter().filter(|step| step.kind == kind && step.from == version) {
                if reached.insert(&step.to) {
                    ways.push_back((&step.to, [&way[..], &[step]].concat()));
                }
            }
        }
        None
    }
}

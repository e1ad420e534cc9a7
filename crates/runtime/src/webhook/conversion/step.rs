//! One of the user's functions, on JSON.

use std::collections::BTreeSet;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Resource;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::coverage::Coverage;
use super::mismatch::{Check, check};
use super::pointer::pattern;
use crate::controller::ReconcileError;
use crate::webhook::review::{Refusal, decode, encode};

/// Past this many, a lost field is logged each time.
const MOST_REMEMBERED: usize = 1000;

type Convert = Box<dyn Fn(&Value) -> Result<BoxFuture<'static, Result<Value, Refusal>>, Refusal> + Send + Sync>;

pub(super) struct Step {
    pub(super) kind: String,
    pub(super) from: String,
    pub(super) to: String,
    pub(super) check: Check,
    pub(super) coverage: fn(&Value) -> Coverage,
    convert: Convert,
    logged_losses: Mutex<BTreeSet<String>>,
}

impl Step {
    pub(super) fn new<A, B, F, E>(convert: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: Resource<DynamicType = ()> + DeserializeOwned,
        B: Resource<DynamicType = ()> + Serialize + 'static,
        F: Future<Output = Result<B, E>> + Send + 'static,
        E: ReconcileError,
    {
        let finish = |outcome: Result<B, E>| encode(&outcome.map_err(Refusal::by_handler)?);
        Self {
            kind: A::kind(&()).into(),
            from: A::api_version(&()).into(),
            to: B::api_version(&()).into(),
            check: check::<A>,
            coverage: Coverage::of::<A>,
            convert: Box::new(move |object| Ok(convert(decode(object)?).map(finish).boxed())),
            logged_losses: Mutex::default(),
        }
    }

    pub(super) async fn run(&self, object: &Value) -> Result<Value, Refusal> {
        let Value::Object(mut converted) = (self.convert)(object)?.await? else {
            return Err(Refusal::internal("the webhook's result is not an object"));
        };
        converted.extend([("apiVersion".into(), json!(self.to)), ("kind".into(), json!(self.kind))]);
        Ok(converted.into())
    }

    /// Warns once of each field that the function's type lacks.
    pub(super) fn log_losses(&self, object: &Value) {
        for field in (self.coverage)(object).ignored.iter().map(|pointer| pattern(pointer)) {
            let mut logged = self.logged_losses.lock();
            if !logged.contains(&field) {
                let Self { kind, from, to, .. } = self;
                tracing::warn!("converting a {kind} from {from} to {to} loses {field}, which the Rust type lacks");
                if logged.len() < MOST_REMEMBERED {
                    logged.insert(field);
                }
            }
        }
    }
}

pub(super) async fn run_all(steps: &[&Step], mut object: Value) -> Result<Value, Refusal> {
    for step in steps {
        object = step.run(&object).await?;
    }
    Ok(object)
}

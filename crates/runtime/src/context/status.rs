use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Patch;
use super::difference::merge_patch;
use super::{Context, Kind, Target};
use crate::cluster::{Error, Result};

/// The server refuses a longer one.
const LONGEST_MESSAGE: usize = 32_768;

impl<T: Kind, S> Context<T, S> {
    /// Makes the status of the object being reconciled equal to this one, unless it is already, and gives whether it wrote.
    ///
    /// Unlike an apply, it sends nothing after a restart, and removes what another manager wrote before a takeover. Fields
    /// that `U` lacks are kept. It conflicts as [`apply_status`](Self::apply_status) does.
    pub async fn set_status<U: Serialize + DeserializeOwned>(&self, status: &U) -> Result<bool> {
        #[derive(Deserialize)]
        struct View<U> {
            status: Option<U>,
        }
        let subject = self.pass.subject();
        let refuse = |error| Error::refused(format_args!("set status of {}", Target::from(&subject).address), error);
        let old = serde_json::to_value(subject.view::<View<U>>()?.status).map_err(refuse)?;
        let new = serde_json::to_value(status).map_err(refuse)?;
        if old == new {
            return Ok(false);
        }
        let patch = Patch::Merge(json!({"status": merge_patch(&old, &new)}));
        self.patch(&subject, patch).subresource("status").send().await.map(|_| true)
    }

    /// A condition for the status of the object being reconciled, with its `observedGeneration`. It keeps the
    /// `lastTransitionTime` that it has there, unless its status differs. `None` is `Unknown`.
    pub fn condition(&self, type_: &str, status: impl Into<Option<bool>>, reason: &str, message: &str) -> Condition {
        #[derive(Deserialize)]
        struct View {
            status: Value,
        }
        let status = status.into().map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
        let subject = self.pass.subject();
        let stored = subject.view::<View>().map(|view| view.status).unwrap_or_default();
        let mut conditions = stored["conditions"].as_array().into_iter().flatten();
        let same = conditions.find(|condition| condition["type"] == type_ && condition["status"] == status);
        let since = same.and_then(|same| same["lastTransitionTime"].as_str()?.parse().ok());
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].into(),
            observed_generation: Some(subject.generation()).filter(|&generation| generation > 0),
            last_transition_time: Time(since.unwrap_or_else(Timestamp::now)),
        }
    }
}

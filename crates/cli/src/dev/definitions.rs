//! The CRDs that the chosen controllers need.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt};

const POLL: Duration = Duration::from_millis(50);

/// One that exists is left as it is, since it may be the project's own, with its schema.
pub(super) async fn install(client: &kube::Client, definitions: Vec<CustomResourceDefinition>) -> anyhow::Result<()> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for definition in definitions {
        let name = definition.name_any();
        if api.get_metadata_opt(&name).await?.is_none() {
            api.create(&Default::default(), &definition).await.with_context(|| format!("cannot install {name}"))?;
        }
        while !is_established(api.get(&name).await?) {
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(())
}

fn is_established(definition: CustomResourceDefinition) -> bool {
    let conditions = definition.status.and_then(|status| status.conditions).unwrap_or_default();
    conditions.iter().any(|condition| condition.type_ == "Established" && condition.status == "True")
}

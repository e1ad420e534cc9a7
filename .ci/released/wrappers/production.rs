use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::Manager;
use kube_lookout::webhook::{Admission, Certificate, Conversions, Webhooks};

async fn build() -> anyhow::Result<()> {
    // BLOCK docs/production.md 1
    Ok(())
}

async fn serve(manager: Manager, conversions: Conversions) -> anyhow::Result<()> {
    // BLOCK docs/production.md 2
    Ok(())
}

async fn sign(map: ConfigMap, request: Admission<ConfigMap>) -> anyhow::Result<ConfigMap> {
    Ok(map)
}

async fn check(map: ConfigMap, request: Admission<ConfigMap>) -> anyhow::Result<()> {
    Ok(())
}

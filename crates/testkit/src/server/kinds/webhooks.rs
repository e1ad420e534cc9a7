//! The two kinds of webhook configuration.

use serde_json::{Value, json};

use super::{DEFAULT, Generation, Strategy};
use crate::server::checks::Errors;
use crate::server::failure::Failure;
use crate::server::json::Json;

pub(in crate::server) static CONFIGURATION: Strategy = Strategy {
    apply_defaults: default_webhooks,
    admit: |_, configuration, _| match configuration["webhooks"]
        .items()
        .iter()
        .find(|it| !it["matchConditions"].is_null())
    {
        Some(webhook) => {
            Err(Failure::unmodelled(format_args!("the CEL matchConditions of the webhook {}", webhook["name"])))
        }
        None => Ok(()),
    },
    validate: validate_webhooks,
    generation: Generation::AllButMetadata,
    finalizers_need_domain: false,
    needs_resource_version: true,
    ..DEFAULT
};

fn default_webhooks(configuration: &mut Value) {
    let is_mutating = configuration["kind"] == "MutatingWebhookConfiguration";
    for webhook in configuration.each_mut("webhooks") {
        webhook.set_default("failurePolicy", "Fail");
        webhook.set_default("matchPolicy", "Equivalent");
        webhook.set_default("namespaceSelector", json!({}));
        webhook.set_default("objectSelector", json!({}));
        webhook.set_default("timeoutSeconds", 10);
        webhook.set_default("reinvocationPolicy", is_mutating.then_some("Never"));
        webhook.each_mut("rules").for_each(|rule| rule.set_default("scope", "*"));
        if let Some(service) = webhook.pointer_mut("/clientConfig/service") {
            service.set_default("port", 443);
        }
    }
}

fn validate_webhooks(configuration: &Value, _: Option<&Value>, errors: &mut Errors) {
    for (index, webhook) in configuration["webhooks"].items().iter().enumerate() {
        let path = format!("webhooks[{index}]");
        if webhook["name"].text().split('.').count() < 3 {
            let detail = "should be a domain with at least three segments separated by dots";
            errors.invalid(format_args!("{path}.name"), &webhook["name"], detail);
        }
        if errors.present(format_args!("{path}.sideEffects"), &webhook["sideEffects"]) {
            errors.one_of(format_args!("{path}.sideEffects"), &webhook["sideEffects"], &["None", "NoneOnDryRun"]);
        }
        errors.one_of(format_args!("{path}.failurePolicy"), &webhook["failurePolicy"], &["Fail", "Ignore"]);
        if !(1..=30).contains(&webhook["timeoutSeconds"].integer()) {
            let detail = "the timeout value must be between 1 and 30 seconds";
            errors.invalid(format_args!("{path}.timeoutSeconds"), &webhook["timeoutSeconds"], detail);
        }
        if webhook["clientConfig"]["url"].is_null() == webhook["clientConfig"]["service"].is_null() {
            errors.required(format_args!("{path}.clientConfig"), "exactly one of url or service is required");
        }
        let url = &webhook["clientConfig"]["url"];
        if !url.is_null() && !url.text().starts_with("https://") {
            errors.invalid(format_args!("{path}.clientConfig.url"), url, "'https' is the only allowed URL scheme");
        }
        for (index, rule) in webhook["rules"].items().iter().enumerate() {
            validate_rule(&format!("{path}.rules[{index}]"), rule, errors);
        }
        if webhook["admissionReviewVersions"].items().is_empty() {
            errors.required(format_args!("{path}.admissionReviewVersions"), "must specify one of v1, v1beta1");
        }
    }
}

fn validate_rule(path: &str, rule: &Value, errors: &mut Errors) {
    for key in ["operations", "apiGroups", "apiVersions", "resources"].into_iter().filter(|key| rule[key].is_null()) {
        errors.required(format_args!("{path}.{key}"), "");
    }
    for (index, operation) in rule["operations"].items().iter().enumerate() {
        let operations = ["*", "CONNECT", "CREATE", "DELETE", "UPDATE"];
        errors.one_of(format_args!("{path}.operations[{index}]"), operation, &operations);
    }
}

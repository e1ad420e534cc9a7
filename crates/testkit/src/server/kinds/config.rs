//! ConfigMaps and Secrets.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{DEFAULT, Strategy};
use crate::server::checks::{Errors, Format};
use crate::server::json::Json;

const SIZE_LIMIT: usize = 1 << 20;

pub(in crate::server) static CONFIG_MAP: Strategy = Strategy { validate: validate_config_map, ..DEFAULT };

pub(in crate::server) static SECRET: Strategy =
    Strategy { apply_defaults: default_secret, validate: validate_secret, selectable_fields: &["type"], ..DEFAULT };

fn default_secret(secret: &mut Value) {
    secret.set_default("type", "Opaque");
    for (key, text) in secret["stringData"].take().members() {
        secret["data"].set(key, BASE64_STANDARD.encode(text.text()));
    }
    secret.unset("stringData");
}

/// Checks the keys of one map, and gives the size of its values.
fn validate_data(object: &Value, field: &str, is_base64: bool, errors: &mut Errors) -> usize {
    let mut size = 0;
    for (key, value) in object[field].members() {
        errors.format(format_args!("{field}[{key}]"), key, Format::DataKey);
        size += if is_base64 { value.text().trim_end_matches('=').len() * 3 / 4 } else { value.text().len() };
    }
    size
}

fn validate_immutable(object: &Value, old: Option<&Value>, errors: &mut Errors) {
    let Some(old) = old.filter(|old| old["immutable"] == true) else { return };
    for key in ["immutable", "data", "binaryData"].into_iter().filter(|key| object[key] != old[key]) {
        errors.forbidden(key, "field is immutable when `immutable` is set");
    }
}

fn validate_config_map(map: &Value, old: Option<&Value>, errors: &mut Errors) {
    validate_immutable(map, old, errors);
    if validate_data(map, "data", false, errors) + validate_data(map, "binaryData", true, errors) > SIZE_LIMIT {
        errors.too_long("[]", SIZE_LIMIT);
    }
    for (key, _) in map["data"].members().filter(|(key, _)| !map["binaryData"][key].is_null()) {
        errors.invalid(format_args!("data[{key}]"), &key.as_str().into(), "duplicate of key present in binaryData");
    }
}

fn validate_secret(secret: &Value, old: Option<&Value>, errors: &mut Errors) {
    old.inspect(|old| errors.immutable(secret, old, &["type"]));
    validate_immutable(secret, old, errors);
    if validate_data(secret, "data", true, errors) > SIZE_LIMIT {
        errors.too_long("data", SIZE_LIMIT);
    }
    let is_missing = |key: &&&str| secret["data"][**key].is_null();
    let required: &[&str] = match secret["type"].text() {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/dockercfg" => &[".dockercfg"],
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        "kubernetes.io/basic-auth" if ["username", "password"].iter().all(|key| is_missing(&key)) => {
            &["username", "password"]
        }
        _ => &[],
    };
    for key in required.iter().filter(|key| key.starts_with(".docker") && !is_missing(key)) {
        let content = BASE64_STANDARD.decode(secret["data"][*key].text()).unwrap_or_default();
        if !serde_json::from_slice::<Value>(&content).is_ok_and(|content| content.is_object()) {
            errors.invalid(format_args!("data[{key}]"), &"<secret contents redacted>".into(), "must be a JSON object");
        }
    }
    required.iter().filter(is_missing).for_each(|key| errors.required(format_args!("data[{key}]"), ""));
}

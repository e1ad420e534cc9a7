//! Reads a kubeconfig as leniently as kubectl does. kube's own reader refuses a whole file for a gap in an unused entry.

use std::fs::File;
use std::io::Read;
use std::path::{Path, is_separator};

use kube::config::Kubeconfig;
use serde_json::{Value, json};
use serde_saphyr::options::DuplicateKeyPolicy;

const LARGEST_MIB: u64 = 64;

/// A relative path within it begins at its folder.
pub(super) fn read(file: &Path) -> Result<Kubeconfig, String> {
    let mut config = parse(&read_bytes(file)?)?;
    let folder = file.parent().unwrap_or(file);
    let anchor = |path: &mut String| *path = folder.join(&path).to_string_lossy().into();
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.certificate_authority.iter_mut().for_each(anchor);
    }
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        let paths = [&mut user.token_file, &mut user.client_certificate, &mut user.client_key];
        // A bare name is looked for on the PATH.
        let plugin = user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|it| it.contains(is_separator));
        paths.into_iter().flatten().chain(plugin).for_each(anchor);
    }
    Ok(config)
}

pub(super) fn read_bytes(file: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|file| file.take((LARGEST_MIB << 20) + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > LARGEST_MIB << 20 {
        return Err(format!("it is larger than the limit of {LARGEST_MIB} MiB"));
    }
    Ok(bytes)
}

/// The YAML documents that are not empty.
pub(super) fn documents(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let mut documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(&text, options).map_err(|error| {
        let place = error.location().map(|at| format!(", at line {}", at.line()));
        format!("it is not YAML or JSON{}", place.unwrap_or_default())
    })?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// No error quotes a value, as that may be a credential.
pub(super) fn parse(bytes: &[u8]) -> Result<Kubeconfig, String> {
    documents(bytes)?.into_iter().try_fold(Kubeconfig::default(), |merged, mut document| {
        if !document.is_object() {
            return Err("it must be a map of clusters, users and contexts".into());
        }
        tidy(&mut document);
        let next = serde_path_to_error::deserialize(document);
        let next = next.map_err(|error| format!("{} is not as a kubeconfig has it", error.path()))?;
        merged.merge(next).map_err(|error| error.to_string())
    })
}

fn tidy(document: &mut Value) {
    // Nothing reads these, so nothing in them can be wrong.
    remove_unset(document, &["extensions", "preferences"]);
    for (list, part) in [("clusters", "cluster"), ("contexts", "context"), ("users", "user")] {
        for entry in document.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let Value::Object(entry) = entry else { continue };
            entry.entry("name").or_insert(json!(""));
            let Some(body) = entry.get_mut(part).filter(|body| body.is_object()) else { continue };
            remove_unset(body, if part == "cluster" { &[] } else { &["extensions"] });
            body.get_mut("exec").into_iter().for_each(|exec| remove_unset(exec, &[]));
            if part == "context" && body.get("cluster").is_none() {
                body["cluster"] = json!("");
            }
            if let Some(Value::Array(extensions)) = body.get_mut("extensions") {
                extensions.retain(|it| it["name"].is_string() && !it["extension"].is_null());
            }
        }
    }
}

/// kubectl writes empty text for what is unset, and reads base64 that is broken into lines.
fn remove_unset(map: &mut Value, unused: &[&str]) {
    let Value::Object(members) = map else { return };
    members.retain(|key, member| {
        if let (Value::String(encoded), true) = (&mut *member, key.ends_with("-data")) {
            encoded.retain(|character| !character.is_ascii_whitespace());
        }
        !member.is_null() && member != "" && !unused.contains(&key.as_str())
    });
}

//! What sets each built-in kind apart: its defaults, admission plugins, validation and immutable fields.

pub(super) mod config;
mod container_checks;
mod containers;
pub(super) mod events;
pub(super) mod job;
pub(super) mod namespace;
pub(super) mod other;
mod placement;
pub(super) mod pod;
mod pod_spec;
pub(super) mod service;
mod service_addresses;
pub(super) mod volumes;
pub(super) mod webhooks;
pub(super) mod workloads;

use jiff::Timestamp;
use serde_json::Value;

use super::checks::{Errors, Format};
use super::failure::Result;
use super::json::Json;
use super::state::State;

/// The functions are in the order in which a write calls them. An `Option<&Value>` is the old object of an update.
pub(super) struct Strategy {
    pub(super) apply_defaults: fn(&mut Value),
    /// The built-in admission plugins. They run after field ownership is settled, and before webhooks.
    pub(super) admit: fn(&State, &mut Value, Option<&Value>) -> Result<()>,
    /// Sets what only the server sets.
    pub(super) prepare: fn(&mut Value, Option<&Value>, Timestamp),
    pub(super) allocate: fn(&mut State, &mut Value, Option<&Value>) -> Result<()>,
    pub(super) validate: fn(&Value, Option<&Value>, &mut Errors),
    /// A write to the status subresource calls these two instead of the last four.
    pub(super) prepare_status: fn(&mut Value, &Value, Timestamp),
    pub(super) validate_status: fn(&Value, &Value, &mut Errors),
    /// The paths that a write to the status subresource cannot change.
    pub(super) ignored_by_status: &'static [&'static [&'static str]],
    pub(super) name_format: Format,
    pub(super) generation: Generation,
    pub(super) dependents: Dependents,
    pub(super) selectable_fields: &'static [&'static str],
    pub(super) finalizers_need_domain: bool,
    pub(super) is_created_with_status: bool,
    pub(super) is_created_by_update: bool,
    /// Whether an update without a resourceVersion is refused.
    pub(super) needs_resource_version: bool,
    /// Whether a delete that removes the object is answered with the object, and not with a Status.
    pub(super) returns_deleted_object: bool,
}

/// Which changes advance `metadata.generation`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Generation {
    Never,
    Spec,
    SpecAndAnnotations,
    AllButMetadata,
    LabelsAndAllButMetadata,
}

impl Generation {
    pub(super) fn advances(self, new: &Value, old: &Value) -> bool {
        match self {
            Self::Never => false,
            Self::Spec => new["spec"] != old["spec"],
            Self::SpecAndAnnotations => {
                new["spec"] != old["spec"] || new["metadata"]["annotations"] != old["metadata"]["annotations"]
            }
            Self::LabelsAndAllButMetadata => {
                new["metadata"]["labels"] != old["metadata"]["labels"] || Self::AllButMetadata.advances(new, old)
            }
            Self::AllButMetadata => {
                let differs =
                    |a: &Value, b: &Value| a.members().any(|(key, it)| key != "metadata" && b.get(key) != Some(it));
                differs(new, old) || differs(old, new)
            }
        }
    }
}

/// What a delete with no propagation policy asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dependents {
    Deleted,
    Orphaned,
    /// The kind cannot have dependents, and ignores any policy.
    None,
}

pub(super) const DEFAULT: Strategy = Strategy {
    apply_defaults: |_| (),
    admit: |_, _, _| Ok(()),
    prepare: |_, _, _| (),
    allocate: |_, _, _| Ok(()),
    validate: |_, _, _| (),
    prepare_status: |_, _, _| (),
    validate_status: |_, _, _| (),
    ignored_by_status: &[&["spec"]],
    name_format: Format::Subdomain,
    generation: Generation::Never,
    dependents: Dependents::Deleted,
    selectable_fields: &[],
    finalizers_need_domain: true,
    is_created_with_status: false,
    is_created_by_update: false,
    needs_resource_version: false,
    returns_deleted_object: false,
};

pub(super) static CUSTOM: Strategy = Strategy {
    generation: Generation::AllButMetadata,
    finalizers_need_domain: false,
    needs_resource_version: true,
    ..DEFAULT
};

/// The size of a quantity such as `500Mi`, closely enough to compare two. 0 if it is absent.
fn magnitude(quantity: &Value) -> f64 {
    let text = quantity.as_str().unwrap_or_default();
    let number = text.trim_end_matches(char::is_alphabetic);
    let suffix = &text[number.len()..];
    let power = "num kMGTPE".find(suffix.replace('K', "k").chars().next().unwrap_or(' ')).unwrap_or(3) as i32 - 3;
    let base: f64 = if suffix.ends_with('i') { 1024.0 } else { 1000.0 };
    number.parse::<f64>().unwrap_or_default() * base.powi(power)
}

//! Takes out of a server's refusal what it quotes of the request.

use crate::ResourceType;
use crate::report::SECRET_WITHHELD;
use crate::source::SourceError;

pub(super) fn redact(mut error: SourceError, resource: &ResourceType) -> SourceError {
    let SourceError::Status(status) = &mut error else { return error };
    let causes = status.details.as_mut().map_or(&mut [][..], |details| &mut details.causes);
    let is_secret = resource.holds_secrets() || resource.api().plural == "tokenreviews";
    // Those of an admission webhook or policy can have any code, and say anything.
    let is_harmless = matches!(status.code, 401 | 403 | 404 | 409 | 429) && !status.message.contains("denied");
    if is_secret && !is_harmless {
        causes.iter_mut().for_each(|cause| cause.message.clear());
        let of_causes = causes.iter().map(|cause| &*cause.field).filter(|field| !["", "patch"].contains(field));
        let fields = of_causes.chain(fields_named_in(&status.message)).map(|field| format!("{field}: "));
        status.message = fields.chain([SECRET_WITHHELD.into()]).collect();
    } else if let Some(cause) = causes.iter_mut().find(|cause| cause.field == "patch") {
        // It quotes the whole object, as it would have been.
        if let Some(end) = ["}\": ", "]\": "].iter().filter_map(|end| cause.message.rfind(end)).max() {
            cause.message = cause.message[end + 4..].into();
            status.message = format!("the patch is invalid: {}", cause.message);
        }
    }
    error
}

/// When the server cannot decode a body, only its message says which fields are at fault.
fn fields_named_in(message: &str) -> Vec<&str> {
    if let Some((_, faults)) = message.rsplit_once("strict decoding error: ") {
        return faults
            .split(", ")
            .filter_map(|fault| fault.strip_prefix("unknown field \"")?.strip_suffix('"'))
            .collect();
    }
    if let Some((_, rest)) = message.rsplit_once("into Go struct field ") {
        return Vec::from_iter(rest.split(' ').next().and_then(|path| Some(path.split_once('.')?.1)));
    }
    if message.contains("illegal base64 data at input byte") {
        return vec!["data"];
    }
    // The first fault comes before anything that the message quotes.
    let fault = message.strip_prefix("failed to create typed patch object (").and_then(|rest| rest.split_once("): "));
    let path = fault.and_then(|(_, fault)| fault.trim_start_matches("errors:").trim_start().strip_prefix('.'));
    Vec::from_iter(path.and_then(|path| Some(path.split_once(": ")?.0)))
}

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
        let fields = causes.iter().filter(|cause| !cause.field.is_empty()).map(|cause| format!("{}: ", cause.field));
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

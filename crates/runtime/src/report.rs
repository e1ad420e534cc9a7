use std::any::Any;
use std::error::Error;

/// Writes an error and its causes on one line, leaving out any cause that the text already has.
pub fn report(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// The first cause. For a failed connection, the layers above it say only that there was a client.
pub(crate) fn innermost<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, innermost)
}

/// Describes what `catch_unwind` caught.
pub(crate) fn report_panic(payload: &(dyn Any + Send)) -> String {
    let message = payload.downcast_ref::<&str>().copied().or_else(|| Some(payload.downcast_ref::<String>()?));
    format!("panicked: {}", message.unwrap_or("no message"))
}

use std::any::Any;
use std::error::Error;

pub(crate) const SECRET_WITHHELD: &str = "the details are withheld, since they may quote secret data";

/// Writes an error and its causes on one line, leaving out any cause that the text already has.
pub fn report(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in causes(error).skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// An error, its source, that error's source, and so on.
pub(crate) fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The first cause. For a failed connection, the layers above it say only that there was a client.
pub(crate) fn innermost<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    causes(error).last().unwrap_or(error)
}

/// Describes what `catch_unwind` caught.
pub(crate) fn report_panic(payload: &(dyn Any + Send)) -> String {
    let message = payload.downcast_ref::<&str>().copied().or_else(|| Some(payload.downcast_ref::<String>()?));
    format!("panicked: {}", message.unwrap_or("no message"))
}

/// Keeps text that is held for display within a bound.
pub(crate) fn clipped(mut text: String) -> String {
    const LONGEST: usize = 1024;
    if text.len() > LONGEST {
        text = format!("{}…", &text[..text.floor_char_boundary(LONGEST)]);
    }
    text
}

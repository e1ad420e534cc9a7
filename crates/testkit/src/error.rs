use std::fmt;

/// Why the test kit could not do something. The text names the step and the cause.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// The same as `Display`, since tests meet these errors through `unwrap`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) trait Step<T> {
    /// Says "cannot {step}" before the cause.
    fn step(self, step: impl fmt::Display) -> Result<T, Error>;
}

impl<T, E: std::error::Error + 'static> Step<T> for Result<T, E> {
    fn step(self, step: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error(format!("cannot {step}: {}", kube_lookout::report(&cause))))
    }
}

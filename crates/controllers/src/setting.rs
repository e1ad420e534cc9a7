//! Settings, as controllers declare them, and the values that they can have.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use jiff::SignedDuration;
use kube_lookout::ObjectKey;
use kube_lookout::selector::LabelSelector;
use serde_json::Value;

const LARGEST_COUNT: usize = 10_000;
const LONGEST: Duration = Duration::from_secs(8760 * 3600);

pub(crate) const WORKERS: Key<NonZeroUsize> = Key::new("workers", "5", "How many objects are reconciled at once");
pub(crate) const TIMEOUT: Key<Duration> = Key::new("timeout", "5m", "How long one pass may take");
pub(crate) const SYNC_TIMEOUT: Key<Duration> = Key::new("syncTimeout", "2m", "How long its caches may take to fill");
pub(crate) const FIRST_RETRY: Key<Duration> =
    Key::new("firstRetryDelay", "5ms", "The wait after one failure, which then doubles");
pub(crate) const LONGEST_RETRY: Key<Duration> =
    Key::new("longestRetryDelay", "16m40s", "The longest wait after a failure");

/// Those of every controller that has a queue, which [`Settings::tune`](crate::config::Settings::tune) applies.
pub(crate) const OF_A_QUEUE: &[Setting] =
    &[WORKERS.setting, TIMEOUT.setting, SYNC_TIMEOUT.setting, FIRST_RETRY.setting, LONGEST_RETRY.setting];

/// The same, where one pass plans for everything.
pub(crate) const OF_A_SINGLE_KEY: &[Setting] =
    &[TIMEOUT.setting, SYNC_TIMEOUT.setting, FIRST_RETRY.setting, LONGEST_RETRY.with_default("10s").setting];

/// Something that a controller's part of the config may have.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    /// In camelCase.
    pub name: &'static str,
    /// As it would be written.
    pub default: Option<&'static str>,
    /// Whether the controller cannot start without it.
    pub is_required: bool,
    /// Whether it names a file that the controller reads.
    pub(crate) is_input_file: bool,
    /// What it does, in a line.
    pub summary: &'static str,
    pub(crate) expected: &'static str,
    pub(crate) accepts: fn(&Value) -> bool,
}

/// A setting, with the type of its value.
pub(crate) struct Key<T> {
    pub(crate) setting: Setting,
    value: PhantomData<T>,
}

pub(crate) trait FromConfig: Sized {
    /// It follows "must be".
    const EXPECTED: &'static str;
    /// The same, for a list of them.
    const EXPECTED_LIST: &'static str = "a list of texts, with at least one";
    const IS_INPUT_FILE: bool = false;

    fn read(value: &Value) -> Option<Self>;
}

impl<T: FromConfig> Key<T> {
    pub(crate) const fn new(name: &'static str, default: &'static str, summary: &'static str) -> Self {
        Self::optional(name, summary).with_default(default)
    }

    pub(crate) const fn required(name: &'static str, summary: &'static str) -> Self {
        Self { setting: Setting { is_required: true, ..Self::optional(name, summary).setting }, value: PhantomData }
    }

    pub(crate) const fn optional(name: &'static str, summary: &'static str) -> Self {
        let (accepts, expected, is_input_file) =
            (|value: &Value| T::read(value).is_some(), T::EXPECTED, T::IS_INPUT_FILE);
        Self {
            setting: Setting { name, default: None, is_required: false, is_input_file, summary, expected, accepts },
            value: PhantomData,
        }
    }

    pub(crate) const fn with_default(self, default: &'static str) -> Self {
        Self { setting: Setting { default: Some(default), ..self.setting }, ..self }
    }
}

impl FromConfig for NonZeroUsize {
    const EXPECTED: &'static str = "a whole number from 1 to 10000";

    /// Templates often quote a number.
    fn read(value: &Value) -> Option<Self> {
        Self::new(i64::read(value)?.try_into().ok()?).filter(|count| count.get() <= LARGEST_COUNT)
    }
}

impl FromConfig for i64 {
    const EXPECTED: &'static str = "a whole number";

    fn read(value: &Value) -> Option<Self> {
        value.as_i64().or_else(|| value.as_str()?.parse().ok())
    }
}

impl FromConfig for String {
    const EXPECTED: &'static str = "some text";

    fn read(value: &Value) -> Option<Self> {
        value.as_str().filter(|text| !text.is_empty()).map(String::from)
    }
}

impl FromConfig for bool {
    const EXPECTED: &'static str = "true or false";

    fn read(value: &Value) -> Option<Self> {
        value.as_bool().or_else(|| value.as_str()?.parse().ok())
    }
}

impl FromConfig for ObjectKey {
    const EXPECTED: &'static str = "a namespace and a name, such as kube-system/settings";

    fn read(value: &Value) -> Option<Self> {
        let is_name =
            |text: &str| !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
        let (namespace, name) = value.as_str()?.split_once('/')?;
        (is_name(namespace) && is_name(name)).then(|| Self::new(namespace, name))
    }
}

impl FromConfig for BTreeMap<String, String> {
    const EXPECTED: &'static str = "a map of labels to their values, which are texts";

    fn read(value: &Value) -> Option<Self> {
        serde_json::from_value(value.clone()).ok().filter(|labels: &Self| LabelSelector::try_from(labels).is_ok())
    }
}

impl FromConfig for PathBuf {
    const EXPECTED: &'static str = "the path of a file";
    const IS_INPUT_FILE: bool = true;

    fn read(value: &Value) -> Option<Self> {
        String::read(value).map(Self::from)
    }
}

/// A lone value is a list of one.
impl<T: FromConfig> FromConfig for Vec<T> {
    const EXPECTED: &'static str = T::EXPECTED_LIST;

    fn read(value: &Value) -> Option<Self> {
        let items = value.as_array().map_or(std::slice::from_ref(value), |items| items);
        items.iter().map(T::read).collect::<Option<Self>>().filter(|items| !items.is_empty())
    }
}

/// From 0 to 1.
pub(crate) struct Fraction(pub(crate) f64);

impl FromConfig for Fraction {
    const EXPECTED: &'static str = "a number from 0 to 1";

    fn read(value: &Value) -> Option<Self> {
        value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| (0.0..=1.0).contains(number)).map(Self)
    }
}

impl FromConfig for Duration {
    const EXPECTED: &'static str = "a duration such as 10s or 1m30s, above 0 and at most 8760h";

    fn read(value: &Value) -> Option<Self> {
        parse_duration(value.as_str()?).filter(|duration| !duration.is_zero() && *duration <= LONGEST)
    }
}

/// Reads a duration as Go writes it, such as `1m30s`.
#[doc(hidden)]
pub fn parse_duration(text: &str) -> Option<Duration> {
    if text == "0" { Some(Duration::ZERO) } else { text.parse::<SignedDuration>().ok()?.try_into().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CONTROLLERS;

    #[test]
    fn durations_are_read_as_in_go() {
        let millis = |text| parse_duration(text).map(|duration| duration.as_millis());
        assert_eq!(["0", "250ms", "1.5s", "1m30s", "2h"].map(millis), [0, 250, 1500, 90_000, 7_200_000].map(Some));
        assert_eq!(["", "10", "-1s", "1d", "soon"].map(millis), [None; 5]);
    }

    #[test]
    fn every_default_is_a_value_that_its_setting_accepts() {
        for setting in CONTROLLERS.iter().flat_map(|controller| controller.settings()) {
            assert!(setting.default.is_none_or(|default| (setting.accepts)(&default.into())), "{setting:?}");
        }
    }
}

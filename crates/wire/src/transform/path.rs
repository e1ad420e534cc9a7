use std::str::FromStr;

const MOST_SEGMENTS: usize = 32;
/// A cache finds and compares objects by these.
const IDENTITY: [&[&str]; 6] = [
    &["apiVersion"],
    &["kind"],
    &["metadata", "name"],
    &["metadata", "namespace"],
    &["metadata", "uid"],
    &["metadata", "resourceVersion"],
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Path {
    text: String,
    segments: Vec<Segment>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Segment {
    Any,
    Key(String),
}

/// A field path that cannot be dropped or blanked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid field path {path:?}: {problem}")]
pub struct PathError {
    path: String,
    problem: String,
}

impl Path {
    pub(super) fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub(super) fn is_in_metadata(&self) -> bool {
        self.segments[0].matches("metadata")
    }

    pub(super) fn error(&self, problem: impl Into<String>) -> PathError {
        PathError { path: self.text.clone(), problem: problem.into() }
    }
}

impl Segment {
    pub(super) fn matches(&self, key: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Key(wanted) => wanted == key,
        }
    }
}

impl FromStr for Path {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        let mut previous = '.';
        let is_separator = |char| std::mem::replace(&mut previous, char) != '\\' && char == '.';
        let segment = |word: &str| if word == "*" { Segment::Any } else { Segment::Key(word.replace(r"\.", ".")) };
        let path = Self { text: text.into(), segments: text.split(is_separator).map(segment).collect() };

        let reaches = |field: &&[&str]| path.segments.iter().zip(*field).all(|(segment, key)| segment.matches(key));
        if path.segments.contains(&Segment::Key(String::new())) {
            Err(path.error("a field's name is empty"))
        } else if text.contains(['[', ']']) {
            Err(path.error("a path passes through lists without brackets, as in spec.containers.env"))
        } else if path.segments.len() > MOST_SEGMENTS {
            Err(path.error(format!("it is longer than {MOST_SEGMENTS} fields")))
        } else if let Some(field) = IDENTITY.into_iter().find(reaches) {
            Err(path.error(format!("a cache needs {}", field.join("."))))
        } else {
            Ok(path)
        }
    }
}

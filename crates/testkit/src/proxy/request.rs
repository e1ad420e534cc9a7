use http::request::Parts;

/// A request that reached the proxy.
#[derive(Debug, Clone)]
pub struct Request {
    method: http::Method,
    uri: http::Uri,
    version: http::Version,
    headers: http::HeaderMap,
}

impl Request {
    pub(super) fn new(Parts { method, uri, version, headers, .. }: &Parts) -> Self {
        Self { method: method.clone(), uri: uri.clone(), version: *version, headers: headers.clone() }
    }

    /// Such as `GET`.
    pub fn method(&self) -> &str {
        self.method.as_str()
    }

    /// Such as `/api/v1/pods`.
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// The value of a query parameter, still escaped.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether it came over HTTP/2.
    pub fn is_http2(&self) -> bool {
        self.version == http::Version::HTTP_2
    }

    /// Whether it asks for a change, other than to an Event.
    pub fn is_write(&self) -> bool {
        self.method != http::Method::GET && !self.path().starts_with("/apis/events.k8s.io/")
    }

    /// Whether it is a watch of any kind.
    pub fn is_watch(&self) -> bool {
        self.parameter("watch").is_some()
    }

    /// Whether it is a watch that begins with every current object.
    pub fn is_streaming_list(&self) -> bool {
        self.parameter("sendInitialEvents").is_some()
    }

    /// Whether it is a watch that goes on from a version.
    pub fn is_resumed_watch(&self) -> bool {
        self.is_watch() && !self.is_streaming_list()
    }

    /// Whether it is the list of one object with which Lookout checks a server before it resumes a watch.
    pub fn is_history_check(&self) -> bool {
        self.parameter("limit") == Some("1")
    }
}

//! Which servers are asked for a name outside the cluster, as the `kube-dns` ConfigMap says.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, ensure};
use hickory_proto::rr::Name;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const MOST_UPSTREAMS: usize = 3;
const PORT: u16 = 53;

/// The servers of each domain. Those of the root are the upstreams.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Forwarding(BTreeMap<Name, Vec<SocketAddr>>);

#[derive(Deserialize)]
pub(super) struct Source {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl Forwarding {
    pub(super) fn parse(source: &Source) -> anyhow::Result<Self> {
        let mut domains = BTreeMap::new();
        for (domain, listed) in source.entry::<BTreeMap<String, Vec<String>>>("stubDomains")? {
            let name =
                super::domain(&domain).with_context(|| format!("stubDomains has {domain:?}, which is no domain"))?;
            ensure!(!listed.is_empty(), "stubDomains has no server for {domain}");
            domains.insert(name, servers("stubDomains", &listed)?);
        }
        let upstreams: Vec<String> = source.entry("upstreamNameservers")?;
        ensure!(upstreams.len() <= MOST_UPSTREAMS, "upstreamNameservers has more than {MOST_UPSTREAMS} servers");
        if !upstreams.is_empty() {
            domains.insert(Name::root(), servers("upstreamNameservers", &upstreams)?);
        }
        for key in source.data.keys().filter(|key| !matches!(key.as_str(), "stubDomains" | "upstreamNameservers")) {
            tracing::warn!(key, "this key of the DNS ConfigMap is not supported, and has no effect");
        }
        Ok(Self(domains))
    }

    /// The longest domain that a name is in, and its servers.
    pub(super) fn of(&self, name: &Name) -> Option<(&Name, &[SocketAddr])> {
        let within = self.0.iter().filter(|(domain, _)| domain.zone_of(name));
        within.max_by_key(|(domain, _)| domain.num_labels()).map(|(domain, servers)| (domain, &**servers))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Source {
    fn entry<T: DeserializeOwned + Default>(&self, key: &str) -> anyhow::Result<T> {
        let text =
            self.data.get(key).map(|text| text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty());
        let parsed = text.map_or(Ok(None), serde_json::from_str::<Option<T>>);
        Ok(parsed.with_context(|| format!("{key} is not the JSON that is expected"))?.unwrap_or_default())
    }
}

fn servers(key: &str, texts: &[String]) -> anyhow::Result<Vec<SocketAddr>> {
    let server = |text: &String| {
        let address = text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, PORT))).ok();
        let address = address.filter(|it| it.port() != 0 && !it.ip().is_unspecified() && !it.ip().is_multicast());
        address.with_context(|| format!("{key} has {text:?}, which is no unicast IP address with an optional port"))
    };
    texts.iter().map(server).collect()
}

impl fmt::Display for Forwarding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(domain, servers)| (domain.to_ascii(), servers))).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(stubs: &str, upstreams: &str) -> anyhow::Result<Forwarding> {
        Forwarding::parse(&Source {
            data: [("stubDomains".into(), stubs.into()), ("upstreamNameservers".into(), upstreams.into())].into(),
        })
    }

    #[test]
    fn the_longest_domain_wins() {
        let stubs =
            "\u{feff}{\"Corp\": [\"192.0.2.1\"],\r\n \"lab.corp.\": [\"[2001:db8::1]:5353\", \"2001:db8::2\"]}\n";
        let forwarding = parse(stubs, r#"["192.0.2.9:54"]"#).unwrap();
        let servers = |name: &str| format!("{:?}", forwarding.of(&name.parse().unwrap()).unwrap().1);
        assert_eq!(servers("a.CORP."), "[192.0.2.1:53]");
        assert_eq!(servers("a.lab.corp."), "[[2001:db8::1]:5353, [2001:db8::2]:53]");
        assert_eq!(servers("notcorp."), "[192.0.2.9:54]");
        assert!(parse("", "null").unwrap().is_empty());
    }

    #[test]
    fn a_flaw_is_named() {
        for (stubs, upstreams, cause) in [
            ("corp: [192.0.2.1]", "", "stubDomains is not the JSON"),
            (r#"{"a b": ["192.0.2.1"]}"#, "", "no domain"),
            (r#"{"corp": []}"#, "", "no server for corp"),
            (r#"{"corp": ["ns.corp"]}"#, "", "\"ns.corp\""),
            ("", r#"["192.0.2.1:70000"]"#, "upstreamNameservers has \"192.0.2.1:70000\""),
            ("", r#"["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"]"#, "more than 3"),
        ] {
            assert!(parse(stubs, upstreams).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}

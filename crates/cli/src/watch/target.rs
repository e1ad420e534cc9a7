use std::time::Duration;

use anyhow::ensure;
use kube_lookout::ResourceType;
use kube_lookout::client::ServedResource;

use super::Obstacle;
use crate::cluster::discover;

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);

/// What the user asked to watch, in their own words.
#[derive(Debug, PartialEq)]
pub(super) struct Targets {
    resources: Vec<String>,
    name: Option<String>,
}

impl Targets {
    pub(super) fn parse(resource: &str, name: Option<&str>) -> Result<Self, String> {
        let (resources, name) = match (resource.split_once('/'), name) {
            (Some(_), Some(name)) => {
                return Err(format!("{resource:?} already names an object, so {name:?} is too much"));
            }
            (Some((resources, name)), None) => (resources, Some(name)),
            (None, name) => (resource, name),
        };
        if resources.split(',').any(str::is_empty) || name.is_some_and(|name| name.is_empty() || name.contains('/')) {
            return Err(format!("cannot make sense of {resource:?}: write pods, pods NAME, pod/NAME or pods,svc"));
        }
        Ok(Self { resources: resources.split(',').map(String::from).collect(), name: name.map(String::from) })
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Gives each resource once, however many of its names were used.
    pub(super) async fn resolve(
        &self,
        client: &kube::Client,
        wait: bool,
        obstacle: &mut Obstacle,
    ) -> anyhow::Result<Vec<ResourceType>> {
        let mut discovery = discover(client).await?;
        loop {
            let expand = |name: &String| match discovery.category(name) {
                members if members.is_empty() => discovery.resolve(name).map(|served| vec![served]),
                members => Ok(members),
            };
            match self.resources.iter().map(expand).collect::<Result<Vec<_>, _>>() {
                Ok(served) => return watchable(&served.concat()),
                Err(unknown) if wait => obstacle.note(&unknown),
                Err(unknown) => return Err(unknown.into()),
            }
            tokio::time::sleep(DISCOVERY_INTERVAL).await;
            // The server has answered once, so a failure now is an outage and not a wrong address.
            discovery = discover(client).await.unwrap_or(discovery);
        }
    }
}

fn watchable(served: &[&ServedResource]) -> anyhow::Result<Vec<ResourceType>> {
    let mut resources = Vec::new();
    for served in served {
        let resource = served.resource();
        ensure!(served.supports("watch"), "the server does not support watching {resource}");
        if !resources.contains(resource) {
            resources.push(resource.clone());
        }
    }
    Ok(resources)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_follows_a_slash_or_a_space() {
        let expected = Targets { resources: vec!["pods".into(), "svc".into()], name: Some("web".into()) };
        assert_eq!(Targets::parse("pods,svc", Some("web")).as_ref(), Ok(&expected));
        assert_eq!(Targets::parse("pods,svc/web", None), Ok(expected));
        for (resource, name) in [("", None), ("pods,", None), ("pod/", None), ("pod/a/b", None), ("pod/a", Some("b"))] {
            assert!(Targets::parse(resource, name).is_err(), "{resource}");
        }
    }
}

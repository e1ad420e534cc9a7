//! Spreads endpoints over slices, and changes as few of those as it can.

use std::collections::BTreeMap;

use k8s_openapi::api::discovery::v1::Endpoint;
use serde::{Deserialize, Deserializer, Serialize};

use super::member::Port;

/// What one slice lists. All are of one address family.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Content {
    #[serde(deserialize_with = "or_empty")]
    ports: Vec<Port>,
    #[serde(deserialize_with = "or_empty")]
    endpoints: Vec<Endpoint>,
}

/// Its addresses, and its pod's UID.
type Identity = (Vec<String>, Option<String>);

/// The endpoints that should be listed, by their ports in order.
#[derive(Default)]
pub(super) struct Wanted(BTreeMap<Vec<Port>, BTreeMap<Identity, Endpoint>>);

#[derive(Debug, PartialEq)]
pub(super) struct Layout {
    /// For each stored slice, what it should list. `None` if it should go.
    pub(super) stored: Vec<Option<Content>>,
    pub(super) new: Vec<Content>,
}

impl Content {
    pub(super) fn is_empty(&self) -> bool {
        self.endpoints.is_empty()
    }
}

impl Wanted {
    pub(super) fn add(&mut self, mut ports: Vec<Port>, endpoint: Endpoint) {
        ports.sort();
        self.0.entry(ports).or_default().insert(identity(&endpoint), endpoint);
    }

    /// An endpoint stays in its slice, and new ones go first to slices that change anyway.
    pub(super) fn pack(mut self, stored: &[Content], capacity: usize) -> Layout {
        let mut slices = Vec::from_iter(stored.iter().map(|slice| self.take_those_in(slice)));
        let mut new = Vec::new();
        for (ports, endpoints) in self.0 {
            let mut waiting = Vec::from_iter(endpoints.into_values());
            let alike = slices.iter_mut().zip(stored).filter(|(slice, _)| sorted(&slice.ports) == ports);
            let mut alike = Vec::from_iter(alike.map(|(slice, stored)| (slice == stored, slice)));
            alike.sort_by_key(|(is_unchanged, slice)| (*is_unchanged, usize::MAX - slice.endpoints.len()));
            let (changed, unchanged): (Vec<_>, Vec<_>) = alike.into_iter().partition(|(is_unchanged, _)| !is_unchanged);
            for (_, slice) in changed {
                let room = capacity.saturating_sub(slice.endpoints.len());
                slice.endpoints.extend(waiting.drain(..room.min(waiting.len())));
            }
            // One write is enough for the remainder if a single slice has room for it all.
            let remainder = waiting.len() % capacity;
            if let Some((_, slice)) =
                unchanged.into_iter().find(|(_, slice)| slice.endpoints.len() + remainder <= capacity)
            {
                slice.endpoints.extend(waiting.drain(..remainder));
            }
            new.extend(waiting.chunks(capacity).map(|chunk| Content { ports: ports.clone(), endpoints: chunk.into() }));
        }
        // An empty slice tells readers that there are no endpoints, as against no news.
        if new.is_empty() && slices.iter().all(|slice| slice.endpoints.is_empty()) {
            new.push(Content::default());
        }
        let or_reuse = |slice: Content| if slice.endpoints.is_empty() { new.pop() } else { Some(slice) };
        Layout { stored: slices.into_iter().map(or_reuse).collect(), new }
    }

    fn take_those_in(&mut self, slice: &Content) -> Content {
        let mut alike = self.0.get_mut(&sorted(&slice.ports));
        let endpoints = slice.endpoints.iter().filter_map(|listed| alike.as_mut()?.remove(&identity(listed)));
        Content { ports: slice.ports.clone(), endpoints: endpoints.collect() }
    }
}

fn identity(endpoint: &Endpoint) -> Identity {
    (endpoint.addresses.clone(), endpoint.target_ref.as_ref().and_then(|pod| pod.uid.clone()))
}

fn sorted(ports: &[Port]) -> Vec<Port> {
    let mut ports = ports.to_vec();
    ports.sort();
    ports
}

/// The server writes an empty list here as a null.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(list).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    const CAPACITY: usize = 4;

    /// Each pod has one port.
    fn pack(pods: &BTreeMap<u8, i32>, stored: &[Content]) -> Layout {
        let mut wanted = Wanted::default();
        for (pod, &port) in pods {
            wanted.add(
                vec![Port { port, ..Port::default() }],
                Endpoint { addresses: vec![pod.to_string()], ..Endpoint::default() },
            );
        }
        wanted.pack(stored, CAPACITY)
    }

    fn writes(layout: &Layout, stored: &[Content]) -> usize {
        layout.new.len() + layout.stored.iter().zip(stored).filter(|(new, old)| new.as_ref() != Some(old)).count()
    }

    proptest! {
        #[test]
        fn each_pod_is_listed_once_and_a_small_change_is_one_write(states in vec(btree_map(0..30u8, 0..3, 0..20), 1..6)) {
            let mut stored = Vec::new();
            for mut pods in states {
                let layout = pack(&pods, &stored);
                stored = layout.stored.into_iter().flatten().chain(layout.new).collect();
                let listed = stored.iter().flat_map(|slice| {
                    slice.endpoints.iter().map(|it| (it.addresses[0].parse::<u8>().unwrap(), slice.ports[0].port))
                });
                let mut listed = Vec::from_iter(listed);
                listed.sort_unstable();
                prop_assert_eq!(listed, Vec::from_iter(pods.clone()));
                prop_assert!(stored.iter().all(|slice| (1..=CAPACITY).contains(&slice.endpoints.len())) || stored == [Content::default()]);
                prop_assert_eq!(writes(&pack(&pods, &stored), &stored), 0);
                pods.insert(99, 0);
                prop_assert_eq!(writes(&pack(&pods, &stored), &stored), 1);
            }
        }
    }
}

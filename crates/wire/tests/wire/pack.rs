use kube_lookout_wire::{Packed, Packer};
use proptest::prelude::*;

use crate::build::protobuf;

/// Incompressible bytes.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let step =
        |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    std::iter::successors(Some(seed), step).skip(2).map(|state| (state >> 56) as u8).take(length).collect()
}

fn unpacked(packed: &Packed) -> Vec<u8> {
    packed.unpack(|object| object.bytes.to_vec())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn every_object_comes_back_whole(plans in prop::collection::vec((prop::option::of(0..3u8), 0..4u64, 0..30_000usize, any::<Vec<u8>>()), 1..40)) {
        let objects: Vec<_> = plans.iter().map(|(_, seed, length, tail)| [&noise(*seed, *length), &tail[..]].concat()).collect();
        for mut packer in [Packer::sharing(), Packer::isolating()] {
            let packed: Vec<_> = objects.iter().zip(&plans).map(|(object, plan)| packer.pack(protobuf(object), plan.0)).collect();
            drop(packer);
            for (packed, object) in packed.iter().zip(&objects).rev() {
                prop_assert_eq!(&unpacked(packed), object);
            }
        }
    }
}

#[test]
fn siblings_share_bytes_unless_isolated() {
    for (mut packer, expected) in [(Packer::sharing(), 4_000..14_000), (Packer::isolating(), 402_000..402_001)] {
        let siblings = (0..100).map(|seed| [noise(1_000, 4_000), noise(seed, 20)].concat());
        let packed: Vec<_> = siblings.map(|sibling| packer.pack(protobuf(&sibling), Some("web-"))).collect();
        let stored: usize = packed.iter().map(Packed::stored_len).sum();
        assert!(expected.contains(&stored), "{stored}");
    }
}

#[test]
fn strangers_of_one_kind_share_a_dictionary() {
    let mut packer = Packer::sharing();
    let strangers = (0..100).map(|seed| [noise(seed, 100), noise(1_000, 4_000)].concat());
    let packed: Vec<_> = strangers.map(|stranger| packer.pack(protobuf(&stranger), None::<()>)).collect();
    assert!(packed[99].stored_len() < 200, "{:?}", packed[99]);
}

#[test]
fn an_object_can_be_unpacked_while_another_is() {
    let mut packer = Packer::sharing();
    let [outer, inner] = [1, 2].map(|seed| packer.pack(protobuf(&noise(seed, 500)), Some(seed)));
    let both = outer.unpack(|object| (unpacked(&inner), object.bytes.to_vec()));
    assert_eq!(both, (noise(2, 500), noise(1, 500)));
}

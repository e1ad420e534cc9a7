//! Lists and watches give the same objects however their bytes are cut into chunks.

#![no_main]

use kube_lookout_wire::{Encoding, Error, EventType, Kind, ListDecoder, ListEnd, WatchDecoder};

fn list(encoding: Encoding, bytes: &[u8], chunk_size: usize, items: &mut Vec<Vec<u8>>) -> Result<ListEnd, Error> {
    let mut decoder = ListDecoder::new(&Kind::new("v1", "Pod"), encoding);
    for chunk in bytes.chunks(chunk_size) {
        decoder.push(chunk);
        while let Some(item) = decoder.next_item()? {
            items.push(item.bytes.into());
        }
    }
    decoder.finish()
}

fn watch(
    encoding: Encoding,
    bytes: &[u8],
    chunk_size: usize,
    frames: &mut Vec<(EventType, Vec<u8>)>,
) -> Result<(), Error> {
    let mut decoder = WatchDecoder::new(&Kind::new("v1", "Pod"), encoding);
    for chunk in bytes.chunks(chunk_size) {
        decoder.push(chunk);
        while let Some(frame) = decoder.next_frame()? {
            frames.push((frame.event_type, frame.object.bytes.into()));
        }
    }
    decoder.finish()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&chunk_size, bytes)) = input.split_last() else { return };
    for encoding in [Encoding::Protobuf, Encoding::Json] {
        let [at_once, in_pieces] = [usize::MAX, 1 + usize::from(chunk_size)].map(|chunk_size| {
            let (mut items, mut frames) = Default::default();
            let ends = (
                list(encoding, bytes, chunk_size, &mut items).ok(),
                watch(encoding, bytes, chunk_size, &mut frames).ok(),
            );
            (items, frames, ends)
        });
        assert_eq!(at_once, in_pieces);
    }
});

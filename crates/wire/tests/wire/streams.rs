use kube_lookout_wire::{Encoding, Error, EventType, Kind, ListDecoder, MAX_OBJECT_BYTES, WatchDecoder};
use proptest::prelude::*;

use crate::build::{envelope, head, nested, text};

fn kind() -> Kind {
    Kind::new("v1", "ConfigMap")
}

/// Gives the items, the version and the continue token.
fn list(encoding: Encoding, body: &[u8], chunk_size: usize) -> Result<(Vec<Vec<u8>>, String, String), Error> {
    let (mut decoder, mut items) = (ListDecoder::new(&kind(), encoding), Vec::new());
    for chunk in body.chunks(chunk_size) {
        decoder.push(chunk);
        while let Some(item) = decoder.next_item()? {
            items.push(item.bytes.to_vec());
        }
    }
    decoder.finish().map(|end| (items, end.resource_version, end.continue_token))
}

fn watch(encoding: Encoding, body: &[u8], chunk_size: usize) -> Result<Vec<(EventType, Vec<u8>)>, Error> {
    let (mut decoder, mut frames) = (WatchDecoder::new(&kind(), encoding), Vec::new());
    for chunk in body.chunks(chunk_size) {
        decoder.push(chunk);
        while let Some(frame) = decoder.next_frame()? {
            frames.push((frame.event_type, frame.object.bytes.to_vec()));
        }
    }
    decoder.finish().map(|()| frames)
}

fn object(encoding: Encoding, name: &str) -> Vec<u8> {
    match encoding {
        Encoding::Protobuf => nested(1, &[text(1, name)]),
        _ => serde_json::json!({"metadata": {"name": name}, "x": [1, {}, null]}).to_string().into(),
    }
}

fn list_body(encoding: Encoding, items: &[Vec<u8>]) -> Vec<u8> {
    match encoding {
        Encoding::Protobuf => {
            let members = std::iter::once(nested(1, &[text(2, "7"), text(3, "more")]));
            envelope(
                "ConfigMapList",
                &members.chain(items.iter().map(|item| text(2, item))).collect::<Vec<_>>().concat(),
            )
        }
        _ => {
            let end = br#" ], "n": 1, "metadata": {"resourceVersion": "7", "continue": "more"}}"#;
            [br#" {"kind": "List", "items" : [ "#, &items.join(&b" ,\n"[..])[..], end].concat()
        }
    }
}

fn frame(encoding: Encoding, event_type: &str, object: &[u8]) -> Vec<u8> {
    match encoding {
        Encoding::Protobuf => {
            let event = [text(1, event_type), nested(2, &[text(1, envelope("ConfigMap", object))])].concat();
            [&(event.len() as u32).to_be_bytes()[..], &event].concat()
        }
        _ => [br#"{"type":""#, event_type.as_bytes(), br#"","object":"#, object, b"}\n"].concat(),
    }
}

const ENCODINGS: [Encoding; 2] = [Encoding::Protobuf, Encoding::Json];

proptest! {
    #[test]
    fn any_chunking_gives_the_same_objects(names in prop::collection::vec(r#"[a"\\{}\[\],é\n]{0,200}"#, 0..6), chunk_size in 1..300usize) {
        for encoding in ENCODINGS {
            let objects: Vec<_> = names.iter().map(|name| object(encoding, name)).collect();
            let listed = list(encoding, &list_body(encoding, &objects), chunk_size).unwrap();
            prop_assert_eq!(listed, (objects.clone(), "7".into(), "more".into()));

            let body: Vec<_> = objects.iter().flat_map(|object| frame(encoding, "MODIFIED", object)).collect();
            let expected: Vec<_> = objects.into_iter().map(|object| (EventType::Modified, object)).collect();
            prop_assert_eq!(watch(encoding, &body, chunk_size).unwrap(), expected);
        }
    }
}

#[test]
fn an_item_is_given_before_the_list_ends() {
    for encoding in ENCODINGS {
        let items = [object(encoding, "first"), object(encoding, &"x".repeat(500))];
        let mut decoder = ListDecoder::new(&kind(), encoding);
        decoder.push(&list_body(encoding, &items)[..200]);
        assert_eq!(decoder.next_item().unwrap().unwrap().bytes, items[0]);
    }
}

#[test]
fn a_cut_response_never_passes_for_a_whole_one() {
    for (encoding, list_trailer, frame_trailer) in [(Encoding::Protobuf, 4, 0), (Encoding::Json, 0, 1)] {
        let body = list_body(encoding, &[object(encoding, "a"), object(encoding, "b")]);
        for length in 0..body.len() - list_trailer {
            assert!(list(encoding, &body[..length], 7).unwrap_err().is_truncated(), "{encoding:?} at {length}");
        }
        let body = frame(encoding, "ADDED", &object(encoding, "a"));
        for length in 1..body.len() - frame_trailer {
            assert!(watch(encoding, &body[..length], 7).unwrap_err().is_truncated(), "{encoding:?} at {length}");
        }
    }
}

#[test]
fn other_documents_never_pass_for_an_empty_list() {
    for body in [r#"{"kind":"Status","metadata":{}}"#, "{}", "[]", "<html>", r#"{"items":7}"#, r#"{"items":[,]}"#] {
        assert!(list(Encoding::Json, body.as_bytes(), 3).is_err(), "{body}");
    }
    assert!(list(Encoding::Json, br#"{"items":null}"#, 3).unwrap().0.is_empty());
    let error = list(Encoding::Protobuf, &envelope("SecretList", &[]), 3).unwrap_err();
    assert_eq!(error.to_string(), r#"expected v1 ConfigMapList, but got "v1 SecretList""#);
}

#[test]
fn an_oversized_object_is_refused() {
    let list_start =
        [&b"k8s\0"[..], &nested(1, &[text(1, "v1"), text(2, "ConfigMapList")]), &head(2, usize::MAX)].concat();
    let endless = [&br#"{"type":""#[..], &vec![b'x'; MAX_OBJECT_BYTES]].concat();
    let errors = [
        list(Encoding::Protobuf, &[list_start, head(2, MAX_OBJECT_BYTES + 1)].concat(), 9).unwrap_err(),
        watch(Encoding::Protobuf, &[0xff; 4], 4).unwrap_err(),
        watch(Encoding::Json, &endless, 1 << 20).unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.to_string(), "an object is larger than the limit of 32 MiB");
    }
}

#[test]
fn json_in_any_layout_gives_the_same_object_and_metadata() {
    let objects = [
        r#"{"metadata":{"name":"a"}}"#,
        r#"{"data":{"metadata":{"name":"inner"}},"n":1,"s":"\"metadata\":","metadata":{"name":"a"}}"#,
        r#"{ "metadata" : { "name" : "a" } }"#,
        r#"{"m\u0065tadata":{"name":"\u0061"}}"#,
    ];
    let frames = [
        r#"{"type":"ADDED","object":@}"#,
        r#"{"type":"ADDED","object":@,"extra":{}}"#,
        r#"{"type":"ADDED","object":@ }"#,
        r#"{"object":@,"type":"ADDED"}"#,
    ];
    for (object, frame) in objects.into_iter().flat_map(|object| frames.map(|frame| (object, frame))) {
        let events = watch(Encoding::Json, frame.replace('@', object).as_bytes(), 7).unwrap();
        assert_eq!(events, [(EventType::Added, object.into())], "{frame}");
        assert_eq!(&*kind().scan(crate::build::json(object)).unwrap().name, "a", "{object}");
    }
}

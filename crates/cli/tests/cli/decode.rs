use std::fs::{self, File};

use futures::{AsyncReadExt, TryFutureExt};
use serde_json::Value;

use crate::CLUSTER;
use crate::process::{assert_fails, lookout, success};

async fn fetch(path: &str, accept: &str) -> Vec<u8> {
    let request = http::Request::get(path).header("Accept", accept).body(Vec::new()).unwrap();
    let (client, mut body) = (CLUSTER.client().await.unwrap(), Vec::new());
    client.request_stream(request).map_ok(Box::pin).await.unwrap().read_to_end(&mut body).await.unwrap();
    body
}

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const OBJECT: &str = "/api/v1/namespaces/default";

#[tokio::test]
async fn objects_and_lists_from_the_server_decode_to_its_json() {
    let file = tempfile::NamedTempFile::new().unwrap();
    // etcdctl adds the newline.
    for (path, ending) in [(OBJECT, ""), (OBJECT, "\n"), ("/api/v1/namespaces?fieldSelector=metadata.name=default", "")]
    {
        fs::write(&file, [fetch(path, PROTOBUF).await, ending.into()].concat()).unwrap();
        let printed = success(lookout("", "decode").arg(file.path()));
        assert_eq!(success(lookout("", "decode").stdin(File::open(&file).unwrap())), printed);

        let mut both = [printed.into_bytes(), fetch(path, "application/json").await]
            .map(|json| serde_json::from_slice::<Value>(&json).unwrap());
        // A list has the version of the whole cluster, which other tests move on.
        both.iter_mut().for_each(|json| assert!(json["metadata"]["resourceVersion"].take().is_string()));
        assert_eq!(both[0], both[1]);
    }
}

#[tokio::test]
async fn what_is_not_a_whole_protobuf_object_is_named() {
    let (whole, file) = (fetch(OBJECT, PROTOBUF).await, tempfile::NamedTempFile::new().unwrap());
    let cuts =
        [2, 4, 10, whole.len() / 2, whole.len() - 5, whole.len() - 1].map(|length| (&whole[..length], "truncated"));
    let others: [(&[u8], _); 5] = [
        (b"", "empty"),
        (b"{\"kind\":\"Pod\"}", "already JSON"),
        (b"k8s:enc:aescbc:v1:key", "encrypted"),
        (b"apiVersion: v1", "not Kubernetes protobuf"),
        (b"k8s\0\x0a\x0a\x0a\x02v1\x12\x04Nope\x12\x00", "no protobuf schema for v1 Nope"),
    ];
    for (bytes, cause) in cuts.into_iter().chain(others) {
        fs::write(&file, bytes).unwrap();
        assert_fails(lookout("", "decode").arg(file.path()), 1, &[cause, file.path().to_str().unwrap()]);
    }
    assert_fails(&mut lookout("", "decode /dev/zero"), 1, &["not Kubernetes protobuf"]);
    assert_fails(&mut lookout("", "decode missing.pb"), 1, &["missing.pb", "No such file"]);
}

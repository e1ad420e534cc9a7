use futures::future::join_all;

const LARGEST_BATCH: usize = 32;

/// Runs writes in batches of 1, 2, 4 and so on, up to 32, and stops after the first batch that has an error. So five
/// hundred pods that the server would all refuse cost it one request.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # async fn example(cx: kube_lookout::Context<ReplicaSet>, pod: Pod) -> anyhow::Result<()> {
/// let pods = kube_lookout::context::slow_start((0..500).map(|_| cx.create_child(pod.clone()))).await?;
/// # Ok(()) }
/// ```
pub fn slow_start<R, E, W>(writes: impl IntoIterator<Item = W>) -> impl Future<Output = Result<Vec<R>, E>>
where
    W: IntoFuture<Output = Result<R, E>>,
{
    let mut writes = writes.into_iter().map(W::into_future).collect::<Vec<_>>().into_iter();
    async move {
        let (mut replies, mut size) = (Vec::new(), 1);
        while writes.len() > 0 {
            for reply in join_all(writes.by_ref().take(size)).await {
                replies.push(reply?);
            }
            size = LARGEST_BATCH.min(2 * size);
        }
        Ok(replies)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn batches_double_and_the_one_with_an_error_is_the_last() {
        for (failing, expected) in [(1, 1), (2, 3), (4, 7), (64, 95), (0, 100)] {
            let begun = Cell::new(0);
            let write = async |number| {
                begun.set(begun.get() + 1);
                if number == failing { Err(()) } else { Ok(()) }
            };
            assert_eq!(slow_start((1..=100).map(write)).await.is_ok(), failing == 0);
            assert_eq!(begun.get(), expected);
        }
    }
}

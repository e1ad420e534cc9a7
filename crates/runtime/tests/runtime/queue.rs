//! The queue, used alone.

use std::num::NonZeroU32;
use std::time::Duration;

use kube_lookout::queue::{Limiter, Priority, When, WorkQueue};
use kube_lookout::{Backoff, TokenBucket};
use tokio::time::{Instant, sleep};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The first letter of each key, in the order served.
async fn drained(queue: &WorkQueue<(char, u32)>) -> String {
    let mut order = String::new();
    queue.drain();
    while let Some(job) = queue.next().await {
        order.push(job.key().0);
        job.done();
    }
    order
}

#[tokio::test]
async fn higher_priorities_go_first_and_lower_ones_get_a_turn_in_eight() {
    let queue = WorkQueue::new(Backoff::default());
    for (letter, count, priority) in
        [('l', 3, Priority::Low), ('p', 1, Priority::Low), ('n', 10, Priority::Normal), ('p', 1, Priority::High)]
    {
        (0..count).for_each(|number| queue.schedule((letter, number), When::NOW.priority(priority)));
    }
    assert_eq!(drained(&queue).await, "pnnnnnnnlnnnll");
}

#[tokio::test]
async fn tenants_take_turns() {
    let queue = WorkQueue::fair(Backoff::default(), |key: &(char, u32)| key.0);
    for (letter, count) in [('a', 5), ('b', 2), ('c', 1)] {
        (0..count).for_each(|number| queue.add((letter, number)));
    }
    assert_eq!(drained(&queue).await, "abcabaaa");
}

#[tokio::test(start_paused = true)]
async fn a_drain_serves_what_is_ready_or_owed_and_then_ends_every_worker() {
    let queue = WorkQueue::new(Backoff::default());
    queue.add(('a', 0));
    queue.schedule(('z', 0), When::after(seconds(1)));
    let job = queue.next().await.unwrap();
    queue.add(('a', 0));
    let finish = async {
        sleep(seconds(5)).await;
        queue.add(('y', 0));
        job.done();
    };
    let (one, other, ()) = tokio::join!(drained(&queue), drained(&queue), finish);
    assert_eq!(one + &other, "a");
}

#[tokio::test(start_paused = true)]
async fn a_debounce_waits_for_quiet_but_not_for_ever() {
    let queue = WorkQueue::new(Backoff::default());
    for (changes, expected) in [(1, 3), (3, 7), (5, 10)] {
        let start = Instant::now();
        for change in 0..changes {
            sleep(seconds(if change > 0 { 2 } else { 0 })).await;
            queue.schedule("a", When::debounced(seconds(3), seconds(10)));
        }
        queue.next().await.unwrap().done();
        assert_eq!(start.elapsed(), seconds(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_the_slower_of_its_own_back_off_and_a_shared_bucket() {
    let bucket = TokenBucket::new(seconds(10), NonZeroU32::new(2).unwrap());
    let (queue, start, mut times) =
        (WorkQueue::new(Backoff::new(seconds(1), seconds(60)).at_least(bucket)), Instant::now(), Vec::new());
    queue.add("a");
    for _ in 0..7 {
        queue.next().await.unwrap().retry();
        times.push(start.elapsed().as_secs());
    }
    assert_eq!(times, [0, 1, 3, 10, 20, 36, 68]);
}

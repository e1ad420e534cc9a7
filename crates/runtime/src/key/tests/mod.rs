mod events;
mod interleavings;
mod loops;

/// `LOOKOUT_SEEDS` sets how many there are.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("LOOKOUT_SEEDS").map_or(300, |count| count.parse().unwrap())
}

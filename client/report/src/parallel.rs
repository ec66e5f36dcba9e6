//! Work on many trials, with every core.

use rayon::prelude::*;

/// Enough that a slow item seldom leaves the other threads idle.
const ITEMS_PER_THREAD: usize = 16;

/// Maps `items` in their order. It works one batch ahead of its reader, so memory stays bounded, and
/// a reader that stops pays for no more.
pub fn in_parallel<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> R + Sync,
) -> impl Iterator<Item = R> {
    let batches = items.chunks(ITEMS_PER_THREAD * rayon::current_num_threads());
    batches.flat_map(move |batch| batch.par_iter().map(&work).collect::<Vec<_>>())
}

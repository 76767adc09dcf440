//! Many requests at once, since in a bucket each waits far longer than it works.

use std::thread;

use crate::Result;

/// How many calls [`concurrently`] has under way.
pub const AT_ONCE: usize = 16;

/// Calls `each` on all `items`, several at a time. Results are in order, and so is the first error.
pub fn concurrently<T: Sync, R: Send>(
    items: &[T],
    each: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let run = &|share: &[T]| share.iter().map(&each).collect::<Result<Vec<R>>>();
    if items.len() <= 1 {
        return run(items);
    }
    thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(AT_ONCE));
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || run(share))).collect();
        let mut results = Vec::with_capacity(items.len());
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}

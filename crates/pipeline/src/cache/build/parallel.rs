//! Runs numbered pieces of work on a few threads.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Scope, ScopedJoinHandle};

use crate::Result;

/// Runs `work` for each number below `count`, lowest first and `threads` at a time, and gives the
/// results in order.
///
/// The error given is that of the lowest number that fails, however the threads were scheduled.
/// `work` gets a function that says whether a lower number has failed, and may then give up.
///
/// These are plain threads and not rayon's, since the work holds much memory and waits on the
/// store: a rayon thread that waits takes on more work.
pub(super) fn each<T: Send>(
    count: usize,
    threads: usize,
    work: impl Fn(usize, &dyn Fn() -> bool) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (next, failed) = (AtomicUsize::new(0), AtomicUsize::new(usize::MAX));
    let run = || {
        let mut results = Vec::new();
        loop {
            let number = next.fetch_add(1, Relaxed);
            let is_moot = || failed.load(Relaxed) < number;
            if number >= count || is_moot() {
                return results;
            }
            let result = work(number, &is_moot);
            if result.is_err() {
                failed.fetch_min(number, Relaxed);
            }
            results.push((number, result));
        }
    };
    let mut results = thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(count)).map(|_| scope.spawn(run)).collect();
        let mut results = run();
        for other in others {
            results.extend(join(other));
        }
        results
    });
    results.sort_by_key(|result| result.0);
    results.into_iter().map(|result| result.1).collect()
}

/// Maps `items` in order, with `depth` of them under way, each on a thread of its own. At a depth
/// of zero, each is done when it is asked for.
pub(super) fn ahead<'s, I: Sync, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    items: &'s [I],
    depth: usize,
    work: impl Fn(&'s I) -> T + Copy + Send + 's,
) -> impl Iterator<Item = T> {
    let (mut items, mut running) = (items.iter(), VecDeque::new());
    std::iter::from_fn(move || {
        let more = items.by_ref().take(depth - running.len());
        running.extend(more.map(|item| scope.spawn(move || work(item))));
        running.pop_front().map(join).or_else(|| items.next().map(work))
    })
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn the_lowest_failure_is_reported_even_if_it_comes_last() {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let work = |number, _: &dyn Fn() -> bool| {
            match number {
                0 => return Ok(()),
                1 => receiver.recv().unwrap(),
                _ => sender.send(()).unwrap(),
            }
            Err(Error::new(format!("number {number}")))
        };
        assert_eq!(each(9, 2, work).unwrap_err().to_string(), "number 1");
        assert_eq!(each(5, 3, |number, _| Ok(number)).unwrap(), [0, 1, 2, 3, 4]);
    }
}

//! Runs all the steps of a build in this process.

use std::sync::atomic::Ordering::Relaxed;

use rayon::ThreadPool;

use super::Planned;
use super::passes::Passes;
use super::request::Share;
use super::scatter::Scatter;
use crate::Result;
use crate::progress::Sink;
use crate::source::Unit;

/// How often a build that replaces a finished one is tried.
const ATTEMPTS: usize = 5;

/// Leaves a whole build in its folder. After a failure, what was finished stays for next time.
pub(super) fn run(planned: &Planned, pool: &ThreadPool, sink: &dyn Sink) -> Result<()> {
    let in_memory = planned.plan.settings.sizes.in_memory;
    let units = planned.plan.splits.iter().flat_map(|split| &split.units);
    let small = units.map(Unit::bytes).sum::<u64>() <= in_memory;
    let passes =
        Passes::new(&planned.plan, &planned.folder, if small { in_memory } else { 0 }, sink);

    // A twin that finishes first deletes the work that the two share, and this build then fails.
    // The twin's manifest is the one that it would have written. If there was a manifest all
    // along, that cannot be told from a failure of its own, so it tries again.
    let rebuilding = passes.has_manifest()?;
    for number in 1.. {
        match attempt(planned, &passes, pool, rebuilding) {
            Err(_) if rebuilding && number < ATTEMPTS => {}
            Err(error) if rebuilding || !passes.has_manifest().unwrap_or(false) => {
                return Err(error);
            }
            _ => break,
        }
    }
    passes.clear();
    Ok(())
}

fn attempt(planned: &Planned, passes: &Passes, pool: &ThreadPool, rebuilding: bool) -> Result<()> {
    // Mending the data changes the fingerprint, so nothing would ever resume from a refusal of it.
    let discard = |refused: bool| {
        if refused && !rebuilding {
            let _ = planned.folder.delete();
        }
    };
    passes.begin(&planned.tokenizer)?;
    let scatter = Scatter::new(&planned.plan.settings, &planned.tokenizer, &passes.work, pool);
    passes
        .tokenize(&scatter, Share::ALL, |split| Ok(&planned.readers[split]))
        .inspect_err(|_| discard(scatter.refused.load(Relaxed)))?;
    drop(scatter);
    let packing = passes.packing(false)?;
    passes.check(&packing).inspect_err(|_| discard(true))?;
    let shards = passes.pack(&packing, Share::ALL, pool.current_num_threads())?;
    passes.commit(&packing, shards)
}

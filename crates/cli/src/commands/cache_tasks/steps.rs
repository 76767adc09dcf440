//! `cache-tasks --step`: one step of a build that any scheduler spreads over machines.

use clap::ValueEnum;
use serde_json::json;
use tpuft_pipeline::cache::{Share, Steps};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use super::{CacheTasksArgs, report};
use crate::commands::Context;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Step {
    /// Hash the sources and write the plan. It takes the flags of a whole build
    Plan,
    /// Tokenize one worker's share of the source
    Tokenize,
    /// Pack one worker's share of the shards, once all have tokenized
    Pack,
    /// Write the manifest and put the cache in use, once all have packed
    Commit,
}

pub(super) fn run(step: Step, place: &str, args: &CacheTasksArgs, context: &Context) -> Result<()> {
    check_flags(step, args)?;
    let (place, sink) = (Location::parse(place)?, &*context.sink);
    let (share, threads) = (args.worker.unwrap_or(Share::ALL), args.cache.threads);
    let finished = |name: &str| {
        let document = json!({"step": name, "worker": share.to_string()});
        context.output.result(&document, format!("worker {share} has finished its {name} step"))
    };
    match step {
        Step::Plan => plan(&place, args, context),
        Step::Tokenize => {
            Steps::open(&place)?.tokenize(share, threads, sink).and_then(|()| finished("tokenize"))
        }
        Step::Pack => {
            Steps::open(&place)?.pack(share, threads, sink).and_then(|()| finished("pack"))
        }
        Step::Commit => report(&[Steps::open(&place)?.commit(sink)?], context),
    }
}

fn check_flags(step: Step, args: &CacheTasksArgs) -> Result<()> {
    let cache = &args.cache;
    let describes_a_build = cache.choice.is_given()
        || cache.name.is_some()
        || cache.model.is_some()
        || cache.names_data();
    let (message, hint) = match step {
        _ if cache.prune => (
            "--prune cannot be used with --step",
            "after the commit, run `tpuft cache-tasks --prune --name NAME`",
        ),
        Step::Plan | Step::Commit if args.worker.is_some() => {
            ("--worker goes with the steps tokenize and pack", "run this step once, without it")
        }
        Step::Tokenize | Step::Pack | Step::Commit if describes_a_build => {
            ("this step takes its settings from the plan", "pass them to `--step plan` alone")
        }
        _ => return Ok(()),
    };
    Err(Error::usage(message).with_hint(hint))
}

fn plan(place: &Location, args: &CacheTasksArgs, context: &Context) -> Result<()> {
    if args.cache.choice.tasks()?.len() > 1 {
        return Err(Error::usage("a plan is for one task")
            .with_hint("give each task its own --plan, or use --runner ray"));
    }
    Steps::check_place(place)?;
    let plan = args.cache.each_request(context, |request| Steps::plan(&request, &*context.sink));
    let steps = plan?.remove(0);
    let (place, name, jobs) = (steps.save(place)?, steps.name(), steps.jobs());
    let location = steps.location().to_string();
    let text = match steps.is_reused() {
        true => format!("{name} is up to date in {location}, so the other steps will do nothing"),
        false => format!("planned {name} in {place}; jobs to share among workers: {jobs}"),
    };
    let document = json!({"task": name, "location": location, "plan": place, "jobs": jobs, "reused": steps.is_reused()});
    context.output.result(&document, text)
}

//! `tpuft cache-tasks`: tokenizes and packs tasks into caches.

mod ray;
mod steps;

use clap::{Args, ValueEnum};
use serde::Serialize;
use serde_json::json;
use tpuft_pipeline::cache::{self, Built, Share, Summary};
use tpuft_pipeline::{Error, Result};

use self::steps::Step;
use super::Context;
use crate::cache_args::{CacheArgs, describe};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: Summary,
    reused: bool,
}

impl Report {
    fn of(built: &Built) -> Self {
        Self { summary: Summary::of(&built.cache), reused: built.reused }
    }
}

const CLUSTER: &str = "Beyond one machine";

const EXAMPLES: &str = "Examples:
  tpuft cache-tasks --task boolq
  tpuft cache-tasks --task text2text --name qa --data train=qa.tsv --data validation=dev.tsv
  tpuft cache-tasks --task lm --name bard --data input.txt --model openai-community/gpt2
  tpuft cache-tasks --task speech --name digits --data train=train.tsv --data validation=test.tsv
  tpuft cache-tasks --task span-corruption --data 'gs://b/c4-*.parquet' --cache-dir gs://b/caches --runner ray";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Runner {
    /// In this process
    Local,
    /// On the Ray cluster that RAY_ADDRESS names, or that this machine is a node of
    Ray,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CacheTasksArgs {
    #[command(flatten)]
    cache: CacheArgs,

    /// Where the work is done [default: local]
    #[arg(long, conflicts_with = "step", help_heading = CLUSTER)]
    runner: Option<Runner>,

    /// The Python that has Ray [default: python3]
    #[arg(long, value_name = "PATH", help_heading = CLUSTER)]
    python: Option<String>,

    /// What starts tpuft on Ray's nodes [default: tpuft]
    #[arg(long, value_name = "PATH", help_heading = CLUSTER)]
    worker_command: Option<String>,

    /// Run one step of a build, for a scheduler of your own
    #[arg(long, requires = "plan", help_heading = CLUSTER)]
    step: Option<Step>,

    /// The file that the plan step writes, and that the other steps read
    #[arg(long, value_name = "FILE", requires = "step", help_heading = CLUSTER)]
    plan: Option<String>,

    /// Which worker this is, from 0, of how many [default: 0/1]
    #[arg(long, value_name = "I/N", requires = "step", help_heading = CLUSTER)]
    worker: Option<Share>,
}

impl CacheTasksArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let (cache, on_ray) = (&self.cache, self.runner == Some(Runner::Ray));
        if !on_ray && (self.python.is_some() || self.worker_command.is_some()) {
            return Err(Error::usage("--python and --worker-command are for a build on Ray")
                .with_hint("add --runner ray, or leave them out"));
        }
        if let Some((step, plan)) = self.step.zip(self.plan.as_deref()) {
            return steps::run(step, plan, &self, context);
        }
        if cache.prune && !cache.choice.is_given() {
            return prune_only(cache, context);
        }
        let built = match on_ray {
            true => cache.build_by(context, |request| ray::build(request, &self, context))?,
            false => cache.build_by(context, |request| cache::build(request, &*context.sink))?,
        };
        report(&built, context)
    }
}

fn report(built: &[Built], context: &Context) -> Result<()> {
    let reports: Vec<_> = built.iter().map(Report::of).collect();
    let text = built.iter().map(describe).collect::<Vec<_>>().join("\n\n");
    match &reports[..] {
        [report] => context.output.result(report, text),
        _ => context.output.result(&json!({"tasks": reports}), text),
    }
}

fn prune_only(args: &CacheArgs, context: &Context) -> Result<()> {
    let mut deleted = Vec::new();
    let names = match &args.name {
        Some(name) => vec![name.clone()],
        None => cache::list(&args.choice.dirs()?[0])?,
    };
    for name in names {
        deleted.extend(args.prune_builds(&name, context)?.iter().map(ToString::to_string));
    }
    context
        .output
        .result(&json!({"deleted": deleted}), format!("builds deleted: {}", deleted.len()))
}

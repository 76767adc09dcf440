//! `tpuft cache-tasks`: tokenizes and packs tasks into caches.

use clap::Args;
use serde::Serialize;
use serde_json::json;
use tpuft_pipeline::Result;
use tpuft_pipeline::cache::{self, Built, Summary};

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

#[derive(Args)]
pub(crate) struct CacheTasksArgs {
    #[command(flatten)]
    cache: CacheArgs,
}

impl CacheTasksArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        run(&self.cache, context)
    }
}

fn run(args: &CacheArgs, context: &Context) -> Result<()> {
    if args.prune && !args.choice.is_given() {
        return prune_only(args, context);
    }
    let built = args.build(context)?;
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

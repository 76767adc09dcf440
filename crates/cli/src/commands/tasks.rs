//! `tpuft tasks`: lists the built-in tasks, prints one, or shows the text that it makes of data.

use clap::Args;
use serde_json::{Value, json};
use tpuft_pipeline::task::{Builtin, Content, Example, Item, Task, builtins};
use tpuft_pipeline::{Error, Result};

use super::Context;
use crate::source_args::SourceArgs;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft tasks
  tpuft tasks boolq > mine.toml
  tpuft tasks text2text --data qa.tsv --preview")]
pub(crate) struct Tasks {
    /// A built-in task to print; with --preview, also a task file
    task: Option<String>,

    /// Print the first N examples of each split as JSON lines, before tokenizing
    #[arg(long, value_name = "N|all", num_args = 0..=1, default_missing_value = "5")]
    #[arg(requires = "task", value_parser = count)]
    preview: Option<u64>,

    #[command(flatten)]
    source: SourceArgs,
}

fn count(text: &str) -> Result<u64, std::num::ParseIntError> {
    if text == "all" { Ok(u64::MAX) } else { text.parse() }
}

impl Tasks {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match (&self.task, self.preview) {
            (Some(spec), Some(count)) => preview(&self.source.task(spec)?, count, context),
            _ if self.source != SourceArgs::default() => {
                Err(Error::usage("these flags apply only to a preview")
                    .with_hint("run `tpuft tasks NAME --preview` with them"))
            }
            (Some(name), None) => {
                let task = Builtin::find(name)?;
                let document = json!({"name": task.name(), "toml": task.text()});
                context.output.result(&document, task.text().trim_end())
            }
            (None, _) => list(context),
        }
    }
}

fn list(context: &Context) -> Result<()> {
    let entry = |task: &Builtin| {
        let (name, description, aliases) = (task.name(), task.description(), task.aliases());
        json!({"name": name, "description": description, "aliases": aliases})
    };
    let width = builtins().iter().map(|task| task.name().len()).max().unwrap_or(0);
    let line = |task: &Builtin| format!("{:width$}  {}", task.name(), task.description());
    let text = builtins().iter().map(line).collect::<Vec<_>>().join("\n");
    context.output.result(&json!({"tasks": builtins().iter().map(entry).collect::<Vec<_>>()}), text)
}

fn preview(task: &Task, count: u64, context: &Context) -> Result<()> {
    for split in task.open(&*context.sink)? {
        let (reader, mut left) = (split.plan(&*context.sink)?, count);
        'split: for unit in reader.units() {
            for chunk in reader.chunks(unit)? {
                reader.read(&chunk?, &mut |item| match item {
                    _ if left == 0 => Ok(()),
                    Item::Bad(bad) => Err(bad.error.with_hint(format!(
                        "{}; `tpuft cache-tasks` can also skip such records",
                        bad.fix
                    ))),
                    Item::Example(example) => {
                        left -= 1;
                        context.output.json_line(&line(split.name(), &example))
                    }
                })?;
                if left == 0 {
                    break 'split;
                }
            }
        }
        if left > 0 {
            reader.finish(&*context.sink);
        }
    }
    Ok(())
}

fn line(split: &str, example: &Example<'_>) -> Value {
    let value = |content: &Content<'_>| match content {
        Content::Text { text, .. } => json!(text),
        Content::Ids(ids) => json!(ids),
    };
    let mut line = json!({"split": split});
    if let Some(inputs) = &example.inputs {
        line["inputs"] = value(inputs);
    }
    if let Some(clip) = &example.clip {
        line["audio"] = json!(clip.path().map_or_else(|| example.place.to_string(), Into::into));
    }
    line["targets"] = value(&example.targets);
    if !example.references.is_empty() {
        line["references"] = json!(example.references);
    }
    line
}

//! `tpuft report`

use std::collections::BTreeMap;

use clap::Args;
use serde::Deserialize;
use serde_json::{Value, json};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use super::Context;
use crate::output;
use crate::page::units::{count, number, percent};
use crate::page::{Chart, Page, Series, Tile};

/// A longer curve is drawn as the means of its stretches.
const MOST_POINTS: usize = 400;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft report runs/boolq
  tpuft report gs://my-bucket/runs/boolq --out boolq.html")]
pub(crate) struct ReportArgs {
    /// A run folder. The run may still be going
    #[arg(value_name = "RUN")]
    run: String,

    /// Where to write the page [default: report.html in the run folder]
    #[arg(long, short, value_name = "FILE.html")]
    out: Option<String>,
}

#[derive(Deserialize)]
struct Line {
    step: u64,
    split: Option<String>,
    #[serde(flatten)]
    scalars: BTreeMap<String, Value>,
}

/// The steps and values of each figure: by its name, and then by its split. Training's is empty.
type Curves = BTreeMap<String, BTreeMap<String, Vec<(f64, f64)>>>;

impl ReportArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let run = Location::parse(&self.run)?;
        let lines = read_log(&run.join("metrics.jsonl"))?;
        let step = lines.iter().map(|line| line.step).max().unwrap_or(0);
        let mut page = draw(&run, step, &lines);
        if let Some(bytes) = run.join("config.toml").try_read()? {
            let text = String::from_utf8_lossy(&bytes);
            let settings = text.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
            let rows = settings.map(|line| line.splitn(2, " = ").map(String::from).collect());
            page.table("Settings", "From config.toml.", &rows.collect::<Vec<_>>());
        }
        let file = self.out.unwrap_or_else(|| run.join("report.html").to_string());
        output::write_file(&file, page.html().as_bytes())?;
        context.output.result(&json!({"report": file, "step": step}), &file)
    }
}

fn read_log(file: &Location) -> Result<Vec<Line>> {
    let hint = "name the --run-dir of a run that has taken a step";
    let missing = || Error::new(format!("{file}: no such file")).with_hint(hint);
    let bytes = file.try_read()?.ok_or_else(missing)?;
    let mut lines = Vec::new();
    for (number, text) in (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n')) {
        match serde_json::from_slice(text) {
            Ok(line) => lines.push(line),
            // A last line with no newline is still being written.
            Err(_) if text.trim_ascii().is_empty() || !text.ends_with(b"\n") => {}
            Err(cause) => {
                let message = format!("{file}:{number}: expected a JSON object with a step");
                return Err(Error::new(message).with_cause(cause).with_hint("delete the line"));
            }
        }
    }
    if lines.is_empty() {
        return Err(Error::new(format!("{file} has no figures yet")).with_hint(hint));
    }
    Ok(lines)
}

fn draw(run: &Location, step: u64, lines: &[Line]) -> Page {
    let (mut curves, mut not_finite) = (Curves::new(), Vec::new());
    for line in lines {
        let split = line.split.clone().unwrap_or_default();
        for (key, value) in line.scalars.iter().filter(|(key, _)| *key != "time") {
            let name = key.strip_prefix(&format!("{split}/")).unwrap_or(key);
            if let Some(value) = value.as_f64() {
                let curve = curves.entry(name.into()).or_default().entry(split.clone());
                curve.or_default().push((line.step as f64, value));
            } else if value.is_null() {
                not_finite.push(format!("{key} at step {}", line.step));
            }
        }
    }
    let mut page =
        Page::new(&format!("tpuft run: {}", run.name()), &format!("{run}, at step {step}"));
    if let [first, ..] = &not_finite[..] {
        let line = format!("{} are left out, starting with {first}.", not_finite.len());
        page.notice("Some figures are not finite", &[line], true);
    }

    // The loss comes first, then what was evaluated, and then the rest.
    let mut curves: Vec<_> = curves.into_iter().collect();
    curves.sort_by_key(|(name, splits)| (name != "loss", splits.contains_key("")));
    let mut tiles = Vec::new();
    for (name, splits) in curves.iter().filter(|(name, _)| has_tile(name)) {
        for (split, points) in splits {
            let (step, last) = points[points.len() - 1];
            let (value, note) = match &name[..] {
                "infeed_wait" | "tokens_per_second" => (mean(points).1, "mean of the log".into()),
                _ => (last, format!("at step {step}")),
            };
            let label = format!("{split} {}", name.replace('_', " "));
            tiles.push(Tile { label, value: scale(name).0(value), note });
        }
    }
    page.tiles(&tiles);
    for (name, splits) in curves {
        let stretch = splits.values().map(Vec::len).max().unwrap_or(0).div_ceil(MOST_POINTS);
        let caption = (stretch > 1).then(|| format!("Means of up to {stretch} logged values."));
        let is_training = splits.keys().all(String::is_empty);
        let series = splits.into_iter().map(|(split, points)| Series {
            name: if split.is_empty() && !is_training { "train".into() } else { split },
            points: points.chunks(points.len().div_ceil(MOST_POINTS)).map(mean).collect(),
        });
        let (y, top) = scale(&name);
        let chart = Chart::Lines { series: series.collect(), x_label: "step", y, top };
        page.chart(&name.replace('_', " "), &caption.unwrap_or_default(), &chart);
    }
    page
}

fn has_tile(name: &str) -> bool {
    !name.contains('/') && !["learning_rate", "gradient_norm"].contains(&name)
}

/// How a figure is written, and what its axis reaches at least.
fn scale(name: &str) -> (fn(f64) -> String, f64) {
    match name {
        "infeed_wait" => (percent, 0.1),
        "tokens_per_second" => (count, 0.0),
        _ => (number, 0.0),
    }
}

fn mean(points: &[(f64, f64)]) -> (f64, f64) {
    let size = points.len() as f64;
    points.iter().fold((0.0, 0.0), |(x, y), point| (x + point.0 / size, y + point.1 / size))
}

//! A benchmark's figures, as a web page.

use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::Dataset;
use tpuft_trainer::bench::{Report, Source, Stage, Verdict};

use super::{Document, text};
use crate::page::units::{count, percent, seconds};
use crate::page::{Bar, Chart, Page, Series, Tile};

const MOST_BINS: usize = 64;

pub(super) fn draw(Document { report, comparisons }: &Document, dataset: &Dataset) -> Result<Page> {
    let title = format!("tpuft bench: {}", report.task);
    let mut page = Page::new(&title, &text::subject(report, dataset));
    let findings: Vec<_> = report.findings.iter().map(ToString::to_string).collect();
    let is_alarm = report.verdict == Some(Verdict::InputBound)
        || report.findings.iter().any(|finding| finding.flag.is_some());
    let verdict = text::verdict(report);
    page.notice(
        verdict.as_deref().unwrap_or("No verdict from one side alone"),
        &findings,
        is_alarm,
    );
    page.tiles(&tiles(report));

    let caption = "Real tokens a second, on a logarithmic scale. The infeed is measured. Each TPU \
                   host is estimated at its peak FLOP/s, which no step reaches.";
    page.chart("Supply and appetite", caption, &appetites(report));
    if let Some(both) = &report.together {
        let starts = [0.0].into_iter().chain(both.timeline.iter().map(|point| point.0));
        let flats = starts.zip(&both.timeline).flat_map(|(start, &end)| [(start, end.1), end]);
        let series = vec![Series { name: String::new(), points: flats.collect() }];
        let (p50, p99) = (seconds(both.p50_seconds), seconds(both.p99_seconds));
        let caption = format!("Measured over {} steps: p50 {p50}, p99 {p99}.", both.steps);
        let chart = Chart::Lines { series, x_label: "seconds", y: percent, top: 0.1 };
        page.chart("Wait over time", &caption, &chart);
    }
    let caption = "Padding is estimated from the step's FLOPs.";
    page.chart("Where a step's time goes", caption, &breakdown(report));
    if let Some(infeed) = &report.infeed {
        let bar = |(stage, value): (Stage, f64)| {
            let color = usize::from(report.limiting_stage == Some(stage));
            Bar { label: stage.to_string(), value, text: seconds(value), color }
        };
        let bars =
            Chart::Bars { bars: infeed.stages.all().map(bar).collect(), is_logarithmic: false };
        let caption = "Measured for each batch, and summed over the threads. Fetch counts only the \
                       time that a worker stood waiting.";
        page.chart("The infeed's stages", caption, &bars);
    }
    lengths(&mut page, dataset)?;
    if !comparisons.is_empty() {
        let row = |one| [&text::comparison(one)[..], &[one.source.to_string()]].concat();
        let rows: Vec<_> = comparisons.iter().map(row).collect();
        page.table("What the cache buys", "On one thread, in a first epoch.", &rows);
    }
    Ok(page)
}

fn tiles(report: &Report) -> Vec<Tile> {
    let tile = |label: &str, value, source: Source| {
        Some(Tile { label: label.into(), value, note: source.to_string() })
    };
    let (infeed, flops) = (report.infeed.as_ref(), &report.flops);
    let wait = report.infeed_wait.zip(report.infeed_wait_source);
    let tiles = [
        infeed.and_then(|i| tile("Infeed, tokens/s", count(i.rate.tokens_per_second), i.source)),
        infeed.and_then(|i| tile("First batch", seconds(i.first_batch_seconds), i.source)),
        report.step.as_ref().and_then(|step| tile("Step", seconds(step.seconds), step.source)),
        wait.and_then(|(wait, source)| tile("Infeed wait", percent(wait), source)),
        tile("FLOPs on padding", percent(report.padding), flops.source),
        flops.utilisation.and_then(|share| tile("MFU", percent(share), flops.source)),
    ];
    tiles.into_iter().flatten().collect()
}

fn appetites(report: &Report) -> Chart {
    let bar = |label, value, color| Bar { label, value, text: count(value), color };
    let mut bars = Vec::new();
    for rate in report.infeed.iter().flat_map(|infeed| &infeed.by_threads) {
        bars.push(bar(
            format!("infeed, {}", text::threads(rate.threads)),
            rate.tokens_per_second,
            0,
        ));
    }
    if let Some(step) = &report.step {
        let share =
            report.infeed.as_ref().map_or(1.0, |i| i.rows as f64 / report.batch_size as f64);
        let taken = share * report.tokens_per_step / step.seconds;
        bars.push(bar(format!("{} step", step.source), taken, 1));
    }
    let tpus = report.appetites.iter();
    bars.extend(tpus.map(|tpu| bar(format!("{} at peak", tpu.target), tpu.tokens_per_second, 2)));
    Chart::Bars { bars, is_logarithmic: true }
}

fn breakdown(report: &Report) -> Chart {
    let (padding, busy) = (&report.flops.padding, 1.0 - report.infeed_wait.unwrap_or(0.0));
    let parts = [
        ("work on real tokens", Some(busy * (1.0 - report.padding)), 0),
        ("padding in the encoder", padding.encoder.map(|side| busy * side.flops_share), 4),
        ("padding in the decoder", Some(busy * padding.decoder.flops_share), 3),
        ("waiting for input", report.infeed_wait, 1),
    ];
    let part = |(label, share, color): (&str, Option<f64>, usize)| {
        share.map(|value| Bar { label: label.into(), value, text: percent(value), color })
    };
    Chart::Stack(parts.into_iter().filter_map(part).collect())
}

/// A histogram for each feature of each cache.
fn lengths(page: &mut Page, dataset: &Dataset) -> Result<()> {
    for cache in dataset.caches() {
        let split = cache.split("train")?;
        for (n, (feature, figures)) in split.features().iter().zip(split.statistics()).enumerate() {
            let width = feature.length.div_ceil(MOST_BINS);
            let mut counts = vec![0; feature.length.div_ceil(width)];
            for (&length, count) in &figures.histogram {
                counts[((length as usize).clamp(1, feature.length) - 1) / width] += count;
            }
            let blocks = split.blocks().iter();
            let positions: usize = blocks.map(|b| b.rows() * split.buckets()[b.bucket()][n]).sum();
            let fill = percent(figures.tokens as f64 / positions as f64);
            let (length, cut) = (feature.length, figures.truncated);
            let caption = format!("Rows of up to {length} are {fill} full. Truncated: {cut}.");
            let end = (counts.len() * width) as f64;
            let title = format!("Lengths of the {} in {}", feature.name, cache.name());
            page.chart(&title, &caption, &Chart::Histogram { counts, end, x_label: "length" });
        }
    }
    Ok(())
}

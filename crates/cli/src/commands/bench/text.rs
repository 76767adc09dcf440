//! A benchmark's figures, for a terminal.

use tpuft_pipeline::infeed::Dataset;
use tpuft_trainer::bench::{Comparison, Report, Side, Source};

use super::Document;
use crate::page::units::{count, number, percent, seconds};

/// The model, and the shape of a batch.
pub(super) fn subject(report: &Report, dataset: &Dataset) -> String {
    let lengths = match (dataset.lengths().inputs, dataset.lengths().targets) {
        (Some(inputs), targets) => format!("({inputs}, {targets})"),
        (None, targets) => targets.to_string(),
    };
    let buckets = match dataset.buckets().len() {
        1 => String::new(),
        buckets => format!(" at most, in {buckets} buckets"),
    };
    format!("{}, {} x {lengths}{buckets}", report.model, report.batch_size)
}

/// The verdict, the headroom and the limiting stage.
pub(super) fn verdict(report: &Report) -> Option<String> {
    let (verdict, headroom, stage) = (report.verdict?, report.headroom?, report.limiting_stage?);
    Some(format!("{verdict}: headroom {}x, limited by {stage}", number(headroom)))
}

pub(super) fn threads(count: usize) -> String {
    format!("{count} thread{}", if count == 1 { "" } else { "s" })
}

/// Both ways with their figures, and the second's over the first's.
pub(super) fn comparison(Comparison { ways, values, unit, .. }: &Comparison) -> [String; 3] {
    let way = |n: usize| format!("{} {} {unit}", ways[n], count(values[n]));
    [way(0), way(1), format!("{}x", number(values[1] / values[0]))]
}

pub(super) fn describe(Document { report, comparisons }: &Document, dataset: &Dataset) -> String {
    let mut text = format!("{}: {}", report.task, subject(report, dataset));
    let mut line = |label: &str, source: Option<Source>, figures: String| {
        text += &format!("\n{label:9} {:10} {figures}", source.map_or("", Source::name));
    };
    if let Some(infeed) = &report.infeed {
        let (rate, source) = (infeed.rate, Some(infeed.source));
        let (speed, batch) = (count(rate.tokens_per_second), seconds(rate.batch_seconds));
        let (rows, first) = (infeed.rows, seconds(infeed.first_batch_seconds));
        line("infeed", source, format!("{speed} tokens/s on {}", threads(rate.threads)));
        line("", source, format!("{rows} rows every {batch}, and the first after {first}"));
        let stages = infeed.stages.all().map(|(stage, time)| format!("{stage} {}", seconds(time)));
        line("stages", source, stages.collect::<Vec<_>>().join(", "));
        if infeed.by_threads.len() > 1 {
            let rates = infeed.by_threads.iter();
            let rates =
                rates.map(|rate| format!("{}: {}", rate.threads, count(rate.tokens_per_second)));
            line("threads", source, rates.collect::<Vec<_>>().join(", ") + " tokens/s");
        }
    }
    if let Some(step) = &report.step {
        let device = step.device.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        line("step", Some(step.source), format!("{}{device}", seconds(step.seconds)));
    }
    if let Some(both) = &report.together {
        let (p50, p99) = (seconds(both.p50_seconds), seconds(both.p99_seconds));
        let (wait, steps) = (percent(both.wait), both.steps);
        line(
            "together",
            Some(both.source),
            format!("wait {wait}, p50 {p50}, p99 {p99}; steps timed: {steps}"),
        );
    }
    if let Some(wait) = report.infeed_wait {
        line("wait", report.infeed_wait_source, format!("{} of a long run", percent(wait)));
    }

    let (flops, source) = (&report.flops, Some(report.flops.source));
    let (share, all) = (percent(report.padding), count(flops.padding.step_flops));
    line("padding", source, format!("{share} of the step's {all} FLOPs"));
    for (name, side) in
        [("encoder", flops.padding.encoder), ("decoder", Some(flops.padding.decoder))]
    {
        if let Some(Side { fill, flops_share, .. }) = side {
            let (share, fill) = (percent(flops_share), percent(fill));
            line("", source, format!("{share} in the {name}, whose rows are {fill} full"));
        }
    }
    if let Some(share) = flops.utilisation {
        let useful = share * (1.0 - report.padding) * (1.0 - report.infeed_wait.unwrap_or(0.0));
        let (share, useful) = (percent(share), percent(useful));
        line("MFU", source, format!("{share} of peak, and {useful} without padding and wait"));
    }
    for compared in comparisons {
        let [one, other, ratio] = comparison(compared);
        line("compare", Some(compared.source), format!("{one}, {other}: {ratio}"));
    }

    let closing =
        verdict(report).into_iter().chain(report.findings.iter().map(ToString::to_string));
    for (index, closing) in closing.enumerate() {
        text += &format!("{}{closing}", if index == 0 { "\n\n" } else { "\n" });
    }
    text
}

//! What holds a run back: timings in, a verdict and its causes out. Nothing here reads a clock.

mod padding;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;
use tpuft_pipeline::cache::{Cache, Compression};
use tpuft_pipeline::infeed::{Dataset, Reading};

pub(crate) use self::padding::Fill;
pub use self::padding::{Padding, Side};
use crate::choice::choice;

/// A device that waits for more than this share of the time is starved.
const STARVED: f64 = 0.05;
/// An infeed with this much headroom falls behind only if something else holds it up.
const AMPLE: f64 = 1.5;
/// Padding above this share of the FLOPs is worth a rebuild of the cache.
const PADDED: f64 = 0.25;
const MOSTLY_PADDED: f64 = 0.5;
/// A step below this share of the peak FLOP/s is too small for its devices.
const UNDERUSED: f64 = 0.15;

choice! {
    /// Which side sets the pace.
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Verdict {
        /// The device waits for batches.
        InputBound = "input-bound",
        /// The infeed waits for the device, as it should.
        AcceleratorBound = "accelerator-bound",
    }
}

choice! {
    /// What a batch goes through, from the store to the end of its step.
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Stage {
        /// Waiting for a block's bytes.
        Fetch = "fetch",
        /// Comparing a block with its checksum.
        Check = "check",
        /// Decompressing and validating a block.
        Decompress = "decompress",
        /// Filling a batch's arrays.
        Assemble = "assemble",
        /// Copying a batch to the devices.
        Transfer = "transfer",
        /// The training step.
        Step = "step",
    }
}

/// The seconds that a batch costs in each stage of the infeed, summed over the threads.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stages {
    /// Only the time in which a worker stood waiting for bytes. Reads ahead of need cost nothing.
    pub fetch: f64,
    /// See [`Stage::Check`].
    pub check: f64,
    /// See [`Stage::Decompress`].
    pub decompress: f64,
    /// See [`Stage::Assemble`].
    pub assemble: f64,
    /// `None` where there is no device to copy to.
    pub transfer: Option<f64>,
}

impl Stages {
    /// The means over the batches that `reading` counts. `transfer` is a mean already.
    pub(crate) fn of(reading: &Reading, transfer: Option<f64>) -> Self {
        let [fetch, check, decompress, assemble] =
            [reading.stalled, reading.check, reading.decompress, reading.assemble]
                .map(|total| total.as_secs_f64() / reading.batches.max(1) as f64);
        Self { fetch, check, decompress, assemble, transfer }
    }

    /// Every stage that was timed, in order.
    pub fn all(&self) -> impl Iterator<Item = (Stage, f64)> + use<> {
        self.on_workers().into_iter().chain(self.transfer.map(|time| (Stage::Transfer, time)))
    }

    fn on_workers(&self) -> [(Stage, f64); 4] {
        [
            (Stage::Fetch, self.fetch),
            (Stage::Check, self.check),
            (Stage::Decompress, self.decompress),
            (Stage::Assemble, self.assemble),
        ]
    }

    /// One thread does the transfers, beside the workers. So they limit only if they take longer
    /// than all that the workers do together.
    pub(crate) fn limiting(&self, threads: usize) -> Stage {
        let stages = self.on_workers();
        let workers = stages.iter().map(|stage| stage.1).sum::<f64>() / threads.max(1) as f64;
        let longest = stages.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        longest.filter(|_| workers >= self.transfer.unwrap_or(0.0)).map_or(Stage::Transfer, |s| s.0)
    }
}

/// What decides which remedies are still open.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Setup {
    pub threads: usize,
    pub cores: usize,
    pub is_remote: bool,
    pub is_compressed: bool,
}

impl Setup {
    pub(crate) fn of(dataset: &Dataset, threads: usize) -> Self {
        let any = |test: fn(&Cache) -> bool| dataset.caches().iter().any(test);
        Self {
            threads,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            is_remote: any(|cache| cache.location().as_local().is_none()),
            is_compressed: any(|cache| cache.compression() != Compression::None),
        }
    }
}

/// What was recorded of a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    /// The share of wall time in which the device had no batch.
    pub wait: f64,
    /// The batches that the infeed makes in the time of a step, if it was timed alone.
    pub headroom: Option<f64>,
    pub stages: Stages,
    pub setup: Setup,
    pub padding: Option<Padding>,
    /// Model FLOPs utilisation, where the devices' peak is known.
    pub utilisation: Option<f64>,
}

/// One thing that costs a run time, and what to do about it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// A [`Stage`]'s name, `encoder-padding` or `decoder-padding`.
    pub cause: &'static str,
    /// What was seen.
    pub symptom: String,
    /// The flag to change, if one would help.
    pub flag: Option<&'static str>,
    /// What to do.
    pub remedy: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.symptom, self.remedy)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Diagnosis {
    pub verdict: Verdict,
    /// The stage that sets the pace.
    pub limit: Stage,
    /// At least one, the most pressing first.
    pub findings: Vec<Finding>,
    /// Whether the run is input-bound or mostly padding, and so deserves a warning.
    pub is_wasteful: bool,
}

/// The share of its time that a device waits in the long run, when no read-ahead is left.
pub(crate) fn predicted_wait(step_seconds: f64, batch_seconds: f64) -> f64 {
    (1.0 - step_seconds / batch_seconds).max(0.0)
}

pub(crate) fn diagnose(evidence: &Evidence) -> Diagnosis {
    let is_starved = evidence.wait > STARVED;
    let (verdict, limit) = match is_starved {
        true => (Verdict::InputBound, evidence.stages.limiting(evidence.setup.threads)),
        false => (Verdict::AcceleratorBound, Stage::Step),
    };
    let mut findings = Vec::from_iter(is_starved.then(|| starvation(evidence, limit)));
    findings.extend(evidence.padding.as_ref().and_then(waste));
    findings.extend((!is_starved).then(|| pace(evidence.utilisation)));
    let is_padded = evidence.padding.as_ref().is_some_and(|p| p.share() > MOSTLY_PADDED);
    Diagnosis { verdict, limit, findings, is_wasteful: is_starved || is_padded }
}

fn starvation(evidence: &Evidence, stage: Stage) -> Finding {
    let Setup { threads, cores, is_remote, is_compressed } = evidence.setup;
    let (flag, remedy) = match stage {
        Stage::Fetch if is_remote => (
            Some("--local-copy"),
            "pass --local-copy DIR to read each block once, or more --read-requests if the bucket is \
             far away"
                .into(),
        ),
        Stage::Fetch if !is_compressed => {
            (Some("--compression"), "build the cache with --compression zstd, to read less".into())
        }
        Stage::Fetch => (Some("--cache-dir"), "put the --cache-dir on a faster disk".into()),
        Stage::Transfer => (
            Some("--batch-size"),
            "pass a larger --batch-size, since every copy has a fixed cost".into(),
        ),
        _ if evidence.headroom.is_some_and(|headroom| headroom > AMPLE) => {
            (None, "the infeed keeps up when it runs alone, so free the host's cores".into())
        }
        _ if threads < cores => {
            // A batch takes 1 / (1 - wait) steps.
            let wanted = (AMPLE * threads as f64 / (1.0 - evidence.wait)).ceil() as usize;
            (Some("--threads"), format!("pass --threads {}", wanted.clamp(threads + 1, cores)))
        }
        Stage::Decompress if is_compressed => {
            (Some("--compression"), "build the cache with --compression none".into())
        }
        _ => (None, format!("all {cores} cores are feeding, so use a host with more")),
    };
    let wait = 100.0 * evidence.wait;
    let symptom =
        format!("the device waits for input {wait:.0}% of the time, most of all on {stage}");
    Finding { cause: stage.name(), symptom, flag, remedy }
}

/// A finding if much of the step is padding.
pub(crate) fn waste(padding: &Padding) -> Option<Finding> {
    let (cause, name, flag, side) = match &padding.encoder {
        Some(side) if side.flops_share > padding.decoder.flops_share => {
            ("encoder-padding", "inputs", "--inputs-length", side)
        }
        _ => ("decoder-padding", "targets", "--targets-length", &padding.decoder),
    };
    let (share, fill, length) = (100.0 * padding.share(), 100.0 * side.fill, side.length);
    let symptom = format!(
        "{share:.0}% of the FLOPs go to padding: the {name} fill {fill:.1}% of rows up to {length} \
         long"
    );
    let (flag, remedy) = match padding.is_packed {
        true => (flag, format!("build the cache with {flag} auto, or with a smaller number")),
        false => (
            "--length-buckets",
            "use more --length-buckets, or a --batch-size that every bucket can fill".into(),
        ),
    };
    (padding.share() > PADDED).then_some(Finding { cause, symptom, flag: Some(flag), remedy })
}

fn pace(utilisation: Option<f64>) -> Finding {
    let at = |share: f64| format!(", at {:.0}% of the devices' peak FLOP/s", 100.0 * share);
    let symptom = format!("the step sets the pace{}", utilisation.map(at).unwrap_or_default());
    let (flag, remedy) = match utilisation {
        Some(share) if share < UNDERUSED => {
            (Some("--batch-size"), "a larger --batch-size gives each device more to do at once")
        }
        _ => (None, "a faster infeed would gain nothing"),
    };
    Finding { cause: Stage::Step.name(), symptom, flag, remedy: remedy.into() }
}

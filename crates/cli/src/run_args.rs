//! The flags of a training run, which `train` and `compile` share.

use std::fmt::Debug;
use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::{LocalCopy, SpecAugment};
use tpuft_pipeline::store::Location;
use tpuft_trainer::{Mesh, Optimizer, Precision, Remat, Schedule, train};

/// Parses one of a library's named choices, and lists them in `--help`.
pub(crate) fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err: Debug> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).map(|name| name.parse().expect("it is one of the names"))
}

/// How work is laid out on the devices.
#[derive(Args)]
#[command(next_help_heading = "Layout")]
pub(crate) struct LayoutArgs {
    /// Packed rows per step, over all devices [default: 8 per device; more for speech]
    #[arg(long, value_name = "ROWS")]
    pub batch_size: Option<usize>,

    /// How devices share the work, as in data=2,fsdp=2,model=2 [default: all data-parallel]
    #[arg(long)]
    mesh: Option<String>,

    /// The type of activations [default: bf16 on accelerators, f32 on the CPU]
    #[arg(long, value_parser = one_of::<Precision>(Precision::NAMES))]
    pub dtype: Option<Precision>,
}

impl LayoutArgs {
    pub(crate) fn mesh(&self) -> Result<Option<Mesh>> {
        self.mesh.as_deref().map(str::parse).transpose()
    }
}

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub layout: LayoutArgs,

    /// Sets the batch size to this over the longer of the two lengths, as in t5
    #[arg(long, value_name = "N", conflicts_with = "batch_size")]
    tokens_per_batch: Option<usize>,

    /// Split each batch into this many parts, to save memory. The update is the same [default: 1,
    /// or for a language model on the CPU, parts of up to 2,048 tokens]
    #[arg(long, value_name = "N")]
    microbatches: Option<usize>,

    /// What the backward pass computes again, to save memory; `loop` is `layers` but compiles
    /// faster [default: the model's on accelerators, none on the CPU]
    #[arg(long, value_parser = one_of::<Remat>(Remat::NAMES), num_args = 0..=1, default_missing_value = "layers")]
    remat: Option<Remat>,

    #[command(flatten)]
    optimization: OptimizationArgs,

    #[command(flatten)]
    records: RecordArgs,

    #[command(flatten)]
    streaming: StreamingArgs,
}

#[derive(Args)]
#[command(next_help_heading = "A cache in a bucket")]
struct StreamingArgs {
    /// Reads in flight at once [default: 64]
    #[arg(long, value_name = "N")]
    read_requests: Option<usize>,

    /// Keep the blocks that are read in this local folder, and map them in later epochs
    #[arg(long, value_name = "DIR")]
    local_copy: Option<PathBuf>,

    /// The most that the local copy may hold
    #[arg(long, value_name = "SIZE", default_value = "20GiB", requires = "local_copy")]
    local_copy_size: ByteSize,
}

#[derive(Args)]
#[command(next_help_heading = "Optimization")]
struct OptimizationArgs {
    /// The length of the whole run, counting steps before a resume
    #[arg(long, value_name = "N")]
    steps: Option<u64>,

    /// The length of the run in passes over the data [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "steps", allow_negative_numbers = true)]
    epochs: Option<f64>,

    /// [default: adafactor for T5, adamw for GPT-2, adam for speech]
    #[arg(long, value_parser = one_of::<Optimizer>(Optimizer::NAMES))]
    optimizer: Option<Optimizer>,

    /// The peak rate [default: 0.001 for adafactor, 0.0001 for adamw, 0.002 for adam, 0.01 for sgd]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    learning_rate: Option<f64>,

    /// How the rate falls after the warm-up [default: constant; inverse-sqrt for speech]
    #[arg(long, value_parser = one_of::<Schedule>(Schedule::NAMES))]
    schedule: Option<Schedule>,

    /// Steps in which the rate rises to its peak [default: 0; a tenth of the run for inverse-sqrt]
    #[arg(long, value_name = "N")]
    warmup_steps: Option<u64>,

    /// [default: 0.1; 0 for GPT-2]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    dropout: Option<f64>,

    /// The weight of the squared log normaliser in the loss [default: 0.0001 for T5]
    #[arg(long, value_name = "WEIGHT", allow_negative_numbers = true)]
    z_loss: Option<f64>,

    /// Shrink matrices by this times the learning rate at each step [default: 0]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    weight_decay: Option<f64>,

    /// Scale the gradient down to this norm when it is larger [default: never]
    #[arg(long, value_name = "NORM", allow_negative_numbers = true)]
    clip_norm: Option<f64>,

    /// Leave parameters whose names match, such as 'encoder.*', as they are. May be repeated
    #[arg(long, value_name = "PATTERN")]
    freeze: Vec<String>,

    /// Masks on speech: `off`, or as in 10x0.05,1x27 for ten of up to 5% of a clip and one of up
    /// to 27 bins [default: the model's]
    #[arg(long, value_name = "MASKS")]
    spec_augment: Option<SpecAugment>,

    /// Train LoRA adapters of this rank, and leave the weights as they are
    #[arg(long, value_name = "RANK")]
    lora_rank: Option<usize>,

    /// Take only the configuration and the tokenizer of --model, and start from random weights
    #[arg(long)]
    from_scratch: bool,

    /// Decides the data order, dropout and random weights [default: 0]
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Args)]
#[command(next_help_heading = "Run folder")]
struct RecordArgs {
    /// Where checkpoints and logs go. If it has a checkpoint, the run resumes [default: runs/NAME]
    #[arg(long, value_name = "DIR")]
    run_dir: Option<String>,

    /// Steps between checkpoints; 0 saves only at the end [default: 1000]
    #[arg(long, value_name = "N")]
    save_every: Option<u64>,

    /// Checkpoints to keep, beside the best by validation; 0 keeps all [default: 3]
    #[arg(long, value_name = "N")]
    keep: Option<usize>,

    /// Steps between evaluations, beside one at the start and one at the end; 0 never evaluates
    /// [default: 1000]
    #[arg(long, value_name = "N")]
    eval_every: Option<u64>,

    /// Steps between lines of metrics.jsonl [default: 10]
    #[arg(long, value_name = "N")]
    log_every: Option<u64>,

    /// Steps between printed samples of the model's text, beside one at the end [default: never]
    #[arg(long, value_name = "N")]
    sample_every: Option<u64>,

    /// What a sample starts from. May be repeated [default: for GPT-2, a new document]
    #[arg(long, value_name = "TEXT")]
    sample_prompt: Vec<String>,

    /// The most tokens of a sample [default: 128]
    #[arg(long, value_name = "N")]
    sample_tokens: Option<usize>,

    /// A file of flags, such as a run's config.toml. Flags given here come first
    #[arg(long, value_name = "FILE.toml")]
    config: Option<String>,
}

impl RunArgs {
    pub(crate) fn options(&self) -> Result<train::Options> {
        let Self { layout, optimization, records, streaming, .. } = self;
        let mut options = train::Options::default();
        options.step.batch_size = layout.batch_size;
        options.step.mesh = layout.mesh()?;
        options.step.precision = layout.dtype;
        options.step.tokens_per_batch = self.tokens_per_batch;
        options.step.microbatches = self.microbatches;
        options.step.remat = self.remat;
        options.step.optimizer = optimization.optimizer;
        options.step.dropout = optimization.dropout;
        options.step.z_loss = optimization.z_loss;
        options.step.weight_decay = optimization.weight_decay;
        options.step.clip_norm = optimization.clip_norm;
        options.step.freeze = optimization.freeze.clone();
        options.step.lora_rank = optimization.lora_rank;
        options.from_scratch = optimization.from_scratch;
        options.steps = optimization.steps;
        options.epochs = optimization.epochs;
        options.learning_rate = optimization.learning_rate;
        options.schedule = optimization.schedule;
        options.warmup_steps = optimization.warmup_steps;
        options.seed = optimization.seed;
        options.run_dir = records.run_dir.as_deref().map(Location::parse).transpose()?;
        options.save_every = records.save_every;
        options.keep = records.keep;
        options.eval_every = records.eval_every;
        options.log_every = records.log_every;
        options.sample_every = records.sample_every;
        options.sample_prompts = records.sample_prompt.clone();
        options.sample_tokens = records.sample_tokens;
        options.spec_augment = optimization.spec_augment;
        options.read_requests = streaming.read_requests;
        let limit = streaming.local_copy_size.as_u64();
        options.local_copy = streaming.local_copy.clone().map(|dir| LocalCopy::new(dir, limit));
        options.validate().map(|()| options)
    }
}

//! The flags that say where a task's data is and how to read it.

use clap::Args;
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use tpuft_pipeline::Result;
use tpuft_pipeline::source::{Format, Quotes};
use tpuft_pipeline::task::{Overrides, Task};
use tpuft_trainer::runtime;

const DATA: &str = "Data";
const READING: &str = "Reading (detected unless given)";
const QUOTES: [&str; 2] = ["literal", "spreadsheet"];
const FORMATS: [&str; 8] = ["tsv", "csv", "jsonl", "json", "parquet", "tfrecord", "text", "lines"];

#[derive(Args, Clone, Debug, Default, PartialEq)]
pub(crate) struct SourceArgs {
    /// A file, folder, glob, set of shards or hf://datasets/OWNER/NAME/PATH; repeat for more. The
    /// split is train unless named
    #[arg(long, value_name = "[SPLIT=]PATH", help_heading = DATA)]
    data: Vec<String>,

    /// A folder with train.* and validation.* (or val, dev), a TFDS folder or a seqio cache
    #[arg(long, alias = "data_dir", value_name = "DIR", help_heading = DATA)]
    data_dir: Option<String>,

    /// Two text files whose lines correspond; repeat for more
    #[arg(long, value_name = "[SPLIT=]INPUTS,TARGETS", help_heading = DATA)]
    parallel: Vec<String>,

    /// Use the small sample that is built in (boolq)
    #[arg(long, conflicts_with_all = ["data", "data_dir", "parallel"], help_heading = DATA)]
    pub sample: bool,

    /// Hold out this share of train as validation: records by their hash, and the end of running text
    #[arg(long, value_name = "SHARE", help_heading = DATA)]
    validation_share: Option<f64>,

    /// For speech, a SentencePiece model, or a run whose vocabulary to use [default: the characters
    /// of the transcripts]
    #[arg(long, value_name = "FILE.model|RUN", help_heading = DATA)]
    vocabulary: Option<String>,

    /// The inputs, with fields in braces: 'summarize: {article}'. For speech, the audio file
    #[arg(long, value_name = "TEMPLATE", help_heading = DATA)]
    inputs_template: Option<String>,

    /// The targets, with fields in braces: '{summary}'
    #[arg(long, value_name = "TEMPLATE", help_heading = DATA)]
    targets_template: Option<String>,

    /// The field to shorten in inputs that are too long [default: the task's, or the longest]
    #[arg(long, value_name = "FIELD", help_heading = DATA)]
    shorten: Option<String>,

    /// The words that targets may be, in the order of their numbers
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = DATA)]
    labels: Option<Vec<String>>,

    /// What an evaluation reports, such as accuracy, bleu or rouge2
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = DATA)]
    metrics: Option<Vec<String>>,

    /// The fields hold the model's token ids, not text
    #[arg(long, help_heading = DATA)]
    tokenized: bool,

    /// The format of the files, which may also be gzip or zstd
    #[arg(long, help_heading = READING)]
    #[arg(value_parser = PossibleValuesParser::new(FORMATS).try_map(|text| text.parse::<Format>()))]
    format: Option<Format>,

    /// The text encoding, such as windows-1252 or shift_jis
    #[arg(long, value_name = "NAME", help_heading = READING)]
    encoding: Option<String>,

    /// What separates a table's fields: one character, or tab
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = READING)]
    delimiter: Option<char>,

    /// Whether quotes in a table are ordinary text, or enclose cells
    #[arg(long, help_heading = READING)]
    #[arg(value_parser = PossibleValuesParser::new(QUOTES).try_map(|text| text.parse::<Quotes>()))]
    quotes: Option<Quotes>,

    /// Whether a table has a row of column names
    #[arg(long, value_name = "yes|no", help_heading = READING)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,

    /// Names for the columns of a table that has no header
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = READING)]
    columns: Option<Vec<String>>,
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        _ => text.parse().map_err(|_| "expected one character, or tab"),
    }
}

impl SourceArgs {
    /// The task that `spec` names, with these flags applied.
    pub(crate) fn task(&self, spec: &str) -> Result<Task> {
        let (args, mut overrides) = (self.clone(), Overrides::default());
        overrides.data = args.data;
        overrides.data_dir = args.data_dir;
        overrides.parallel = args.parallel;
        overrides.validation_share = args.validation_share;
        overrides.vocabulary = args.vocabulary;
        overrides.notes = runtime::home().ok().map(|home| home.join("sources").into());
        overrides.sample = args.sample;
        overrides.inputs_template = args.inputs_template;
        overrides.targets_template = args.targets_template;
        overrides.shorten = args.shorten;
        overrides.labels = args.labels;
        overrides.metrics = args.metrics;
        overrides.tokenized = args.tokenized;
        overrides.columns = args.columns;
        overrides.read.format = args.format;
        overrides.read.encoding = args.encoding;
        overrides.read.delimiter = args.delimiter;
        overrides.read.quotes = args.quotes;
        overrides.read.header = args.header;
        Task::load(spec, &overrides)
    }
}

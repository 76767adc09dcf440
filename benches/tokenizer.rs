//! Encodes a file of texts, one to a line, in one pass on one thread from a cold word cache.
//!
//! The suite runs it as `tokenizer TOKENIZER_FILE TEXTS IDS`. The file `IDS` gets a line of ids for
//! each text.

use std::time::Instant;

use serde_json::json;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::tokenize::Tokenizer;
use tpuft_pipeline::{Error, Result};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [file, texts, output] = &arguments[..] else {
        return Err(Error::usage("expected TOKENIZER_FILE TEXTS IDS"));
    };
    let file = Location::parse(file)?;
    let corpus = String::from_utf8_lossy(&Location::parse(texts)?.read()?).into_owned();
    let texts: Vec<_> = corpus.lines().collect();

    let start = Instant::now();
    let mut encoder = Tokenizer::from_file(file.name(), file.read()?)?.encoder();
    let mut ids = Vec::new();
    // The first call builds the trie, which belongs to loading.
    encoder.encode("", &mut ids)?;
    let load_seconds = start.elapsed().as_secs_f64();

    let start = Instant::now();
    let mut ends = vec![0];
    for text in &texts {
        encoder.encode(text, &mut ids)?;
        ends.push(ids.len());
    }
    let seconds = start.elapsed().as_secs_f64();

    let line = |span: &[usize]| format!("{}\n", json!(ids[span[0]..span[1]]));
    Location::parse(output)?.put(ends.windows(2).map(line).collect::<String>().as_bytes())?;
    println!("{}", json!({"seconds": seconds, "load_seconds": load_seconds}));
    Ok(())
}

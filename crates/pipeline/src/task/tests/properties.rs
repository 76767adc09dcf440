//! What other libraries write, we read back; and where a file is cut never matters.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::source::{Format, Quotes};

fn pairs(cell: &'static str) -> impl Strategy<Value = Vec<(String, String)>> {
    let pair =
        (cell, cell).prop_filter("a blank row", |(a, b)| !format!("{a}{b}").trim().is_empty());
    proptest::collection::vec(pair, 1..12)
}

const ANY_CELL: &str = "[ab \"\",;\t\n\\\\{}\\]é水]{0,8}";

fn wrapped(bytes: &[u8], wrapping: usize) -> Vec<u8> {
    [<[u8]>::to_vec, gzip, zstd][wrapping](bytes)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn tables_from_the_csv_crate_read_back_with_their_lines(
        pairs in pairs(ANY_CELL),
        delimiter in prop::sample::select(&b",;\t"[..]),
        (crlf, always) in any::<(bool, bool)>(),
        (chunk_bytes, wrapping) in (1..80_usize, 0..3_usize),
    ) {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .terminator(if crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') })
            .quote_style(if always { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary })
            .from_writer(Vec::new());
        writer.write_record(["input", "target"]).unwrap();
        let (mut places, mut line) = (Vec::new(), 2);
        for (a, b) in &pairs {
            writer.write_record([a, b]).unwrap();
            places.push(format!("a:{line}"));
            line += 1 + a.matches('\n').count() + b.matches('\n').count();
        }
        let bytes = wrapped(&writer.into_inner().unwrap(), wrapping);
        // Detection may call a file ambiguous, but it must never misread one.
        let trial = Trial { chunk_bytes, ..text2text() };
        let read = trial.try_read("a", &bytes).unwrap_or_else(|error| {
            says(&error, &["--quotes"]);
            trial.with(|o| o.read.quotes = Some(Quotes::Spreadsheet)).read("a", &bytes)
        });
        prop_assert_eq!((read.pairs, read.places), (pairs, places));
    }

    #[test]
    fn json_and_tfrecord_read_back(
        pairs in pairs(ANY_CELL),
        (chunk_bytes, wrapping, layout) in (1..200_usize, 0..3_usize, 0..4_usize),
    ) {
        let items = pairs.iter().map(|(a, b)| json!({"x": [b], "input": a, "target": b}));
        let items: Vec<_> = items.collect();
        let bytes = match layout {
            0 => items.iter().map(|item| format!("{item}\n")).collect::<String>().into(),
            1 => json!(items).to_string().into(),
            2 => format!("{:#}", json!({"data": items, "after": "]"})).into(),
            _ => pairs.iter().flat_map(|(a, b)| tf::record(a, b)).collect::<Vec<_>>(),
        };
        let read = Trial { chunk_bytes, ..text2text() }.read("a", wrapped(&bytes, wrapping));
        prop_assert_eq!(read.pairs, pairs);
    }

    #[test]
    fn broken_files_read_the_same_wherever_they_are_cut(
        (format, start) in prop::sample::select(&[
            (Format::Csv, "input,target\n"),
            (Format::Tsv, "input\ttarget\n"),
            (Format::Json, "["),
            (Format::Jsonl, ""),
        ][..]),
        body in r#"([a1",\t\n\r \[\]{}\\]|\{"input":"a","target":"b"\}|a,b\n|"\n){0,30}"#,
        (chunk_bytes, wrapping) in (1..40_usize, 0..2_usize),
    ) {
        let trial = text2text().with(|o| o.read.format = Some(format));
        let outcome = |trial: &Trial, wrapping| {
            let read = trial.try_read("a", wrapped(format!("{start}{body}").as_bytes(), wrapping));
            read.map(|read| (read.pairs, read.places, read.bad)).map_err(|error| error.to_string())
        };
        prop_assert_eq!(outcome(&trial, 0), outcome(&Trial { chunk_bytes, ..trial }, wrapping));
    }

    #[test]
    fn the_pieces_of_a_document_join_up_whatever_its_line_ends(
        text in "a[ab水 \n]{0,200}a",
        (chunk_bytes, wrapping) in (1..60_usize, 0..2_usize),
    ) {
        let trial = Trial { chunk_bytes, ..trial("span-corruption") };
        let read = trial.read("a", wrapped(text.as_bytes(), wrapping));
        prop_assert_eq!(&read.pairs.iter().map(|(_, piece)| &**piece).collect::<String>(), &text);
        prop_assert_eq!(read.continues.iter().position(|more| !more), Some(read.pairs.len() - 1));
        prop_assert!(read.pairs[1..].iter().all(|(_, piece)| piece.starts_with([' ', '\n'])));
        prop_assert_eq!(trial.read("a", text.replace('\n', "\r\n")).pairs, read.pairs);
    }
}

use std::path::{Path, PathBuf};

use serde_json::json;

use super::*;
use crate::progress::Silent;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/tokenizer").join(name)
}

fn from_fixture(name: &str) -> Result<Tokenizer> {
    Tokenizer::from_file(name, std::fs::read(fixture(name)).unwrap().into())
}

fn from_hub(id: &str) -> Tokenizer {
    Tokenizer::load(&ModelFiles::locate(id, Arc::new(Silent)).unwrap()).unwrap()
}

fn encode(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    let mut ids = Vec::new();
    tokenizer.encoder().encode(text, &mut ids).unwrap();
    ids
}

#[test]
fn t5_has_its_published_ids() {
    let t5 = from_hub("google-t5/t5-small");
    assert_eq!((t5.vocab_size(), t5.eos_id(), t5.unknown_id()), (32_100, 1, Some(2)));
    assert_eq!([0, 99, 100].map(|i| t5.sentinel(i)), [Some(32_099), Some(32_000), None]);
    let ids = encode(&t5, "translate English to German: The house is wonderful.");
    assert_eq!(ids, [13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5]);
    assert!(!encode(&t5, "a </s> <pad>").iter().any(|&id| id < 2));
    assert_eq!(t5.decode(&[0, 37, 32_099, 629, 32_110, 1, 0]), "The <extra_id_0> house \u{2047} ");
}

#[test]
fn unknown_characters_are_those_of_the_last_text() {
    let tokenizer = from_fixture("spiece.model").unwrap();
    let (mut encoder, mut ids) = (tokenizer.encoder(), Vec::new());
    for _ in 0..2 {
        encoder.encode("{\"ok\": true} 日本", &mut ids).unwrap();
        assert_eq!(encoder.unknown(), ['{', '}', '日', '本']);
    }
    let spelled: String = ('!'..='~').filter(|&c| !"<\\^`{}~".contains(c)).collect();
    encoder.encode(&spelled, &mut ids).unwrap();
    assert!(encoder.unknown().is_empty());
    assert_eq!(tokenizer.decode(&encode(&tokenizer, &spelled)), spelled);
}

#[test]
fn sentinels_among_the_pieces_are_used_as_they_are() {
    let tokenizer = from_fixture("variants/symbols.model").unwrap();
    assert_eq!((tokenizer.vocab_size(), tokenizer.sentinels()), (140, &[3, 4][..]));
}

#[test]
fn gpt2_spells_its_special_token_as_text() {
    let gpt2 = from_hub("distilbert/distilgpt2");
    assert_eq!((gpt2.vocab_size(), gpt2.eos_id(), gpt2.unknown_id()), (50_257, 50_256, None));
    assert_eq!(gpt2.sentinel(0), None);
    assert_eq!(encode(&gpt2, "Hello world!"), [15496, 995, 0]);
    assert_eq!(encode(&gpt2, "<|endoftext|>"), [27, 91, 437, 1659, 5239, 91, 29]);
    assert_eq!(gpt2.decode(&[15496, 60_000, 995, 0, 50_256]), "Hello world!");
}

#[test]
fn streamed_text_adds_up_to_the_whole_and_never_splits_a_character() {
    let bytes = from_fixture("variants/bytes.model").unwrap();
    let mut random = crate::random::Random::new(3);
    for tokenizer in [from_hub("distilbert/distilgpt2"), from_hub("google-t5/t5-small"), bytes] {
        let streamed = |ids: &[u32]| {
            let mut stream = tokenizer.stream();
            (ids.iter().map(|&id| stream.push(id)).collect::<String>(), stream.finish())
        };
        let ids = encode(&tokenizer, &"A caf\u{e9}  in 東京 \u{1f99c}\n is open. ".repeat(4));
        assert_eq!(streamed(&ids), (tokenizer.decode(&ids), String::new()));
        // The low ids are bytes and special tokens.
        for most in [4, 260, tokenizer.vocab_size() as usize + 9].repeat(20) {
            let ids: Vec<_> = (0..60).map(|_| random.below(most) as u32).collect();
            let (early, late) = streamed(&ids);
            assert_eq!(early + &late, tokenizer.decode(&ids), "{ids:?}");
        }
    }
}

#[test]
fn characters_count_from_two_and_keep_their_spaces() {
    let made = Tokenizer::of_characters(&" '<>abklnz\u{e9}日".chars().collect()).unwrap();
    let tokenizer = Tokenizer::from_file(made.file().0, made.file().1.clone()).unwrap();
    assert!(tokenizer.has_blank());
    assert_eq!(
        (tokenizer.vocab_size(), tokenizer.eos_id(), tokenizer.unknown_id()),
        (14, 0, Some(1))
    );
    let (mut encoder, mut ids) = (tokenizer.encoder(), Vec::new());
    encoder.encode(" a  日??", &mut ids).unwrap();
    assert_eq!((&ids[..], encoder.unknown()), (&[2, 6, 2, 2, 13, 1, 1][..], &['?', '?'][..]));
    assert_eq!(tokenizer.decode(&[0, 6, 0, 2, 2, 3, 12]), "a  '\u{e9}");
    assert_eq!(tokenizer.decode(&encode(&tokenizer, "<blank>")), "<blank>");
    assert!(encode(&tokenizer, "").is_empty());
}

#[test]
fn pieces_for_speech_leave_id_zero_to_the_blank() {
    let plain = from_fixture("spiece.model").unwrap();
    let made = Tokenizer::of_pieces(plain.file().1.clone()).unwrap();
    let tokenizer = Tokenizer::from_file(made.file().0, made.file().1.clone()).unwrap();
    assert_eq!(
        (tokenizer.vocab_size(), tokenizer.unknown_id()),
        (plain.vocab_size() - 99, Some(3))
    );
    let shifted: Vec<_> = encode(&plain, "the mill {").iter().map(|id| id + 1).collect();
    assert_eq!(encode(&tokenizer, "the mill {"), shifted);
    let ids = [vec![0], encode(&tokenizer, "the mill"), vec![0]].concat();
    assert_eq!(tokenizer.decode(&ids), "the mill");
}

#[test]
fn t5s_json_file_has_the_same_special_ids() {
    let model = ModelFiles::locate("google-t5/t5-small", Arc::new(Silent)).unwrap();
    let bytes = model.get("tokenizer.json").unwrap().read().unwrap();
    let t5 = Tokenizer::from_file("tokenizer.json", bytes).unwrap();
    assert_eq!((t5.vocab_size(), t5.eos_id(), t5.unknown_id()), (32_100, 1, Some(2)));
    assert_eq!(t5.sentinel(0), Some(32_099));
    let (mut encoder, mut ids) = (t5.encoder(), Vec::new());
    encoder.encode("The house {", &mut ids).unwrap();
    assert_eq!((&ids[..], encoder.unknown()), (&[37, 629, 3, 2][..], &['{'][..]));
    assert_eq!(t5.decode(&[0, 37, 629, 1]), "The house");
}

#[test]
fn a_json_vocabulary_may_need_more_than_16_bits() {
    let mut vocab: serde_json::Map<_, _> =
        (2..70_000).map(|i| (format!("w{i}"), i.into())).collect();
    vocab.extend([("[UNK]".into(), 0.into()), ("</s>".into(), 1.into())]);
    let file = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"},
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "[UNK]"},
    });
    let tokenizer = Tokenizer::from_file("tokenizer.json", file.to_string().into()).unwrap();
    assert_eq!((tokenizer.vocab_size(), tokenizer.eos_id()), (70_000, 1));
    assert_eq!(encode(&tokenizer, "w69999 what w2"), [69_999, 0, 2]);
}

#[test]
fn damaged_files_are_refused_by_name() {
    let whole = Bytes::from(std::fs::read(fixture("spiece.model")).unwrap());
    for length in 0..whole.len() {
        let error = Tokenizer::from_file("spiece.model", whole.slice(..length)).unwrap_err();
        assert!(error.to_string().starts_with("spiece.model: "), "{error}");
    }
    for text in
        ["", "[]", "{\"model\": {\"vocab\": {}}}", "{\"model\": {\"vocab\": {\"</s>\": 0}}}"]
    {
        assert!(Tokenizer::from_file("tokenizer.json", text.into()).unwrap_err().hint().is_some());
    }
    let folder = tempfile::tempdir().unwrap();
    let empty = ModelFiles::locate(folder.path().to_str().unwrap(), Arc::new(Silent)).unwrap();
    assert!(Tokenizer::load(&empty).unwrap_err().to_string().contains("has no tokenizer"));
}

#[test]
fn a_flipped_byte_never_panics() {
    let whole = std::fs::read(fixture("spiece.model")).unwrap();
    let mut loaded = 0;
    for at in (0..whole.len()).step_by(11) {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        if let Ok(tokenizer) = Tokenizer::from_file("spiece.model", bytes.into()) {
            tokenizer.decode(&encode(&tokenizer, "The \u{fb01}rst cafe\u{301} \u{a8}\t日本 ---"));
            loaded += 1;
        }
    }
    assert!(loaded > 0);
}

#[cfg(not(feature = "sentencepiece"))]
#[test]
fn other_model_types_name_the_feature() {
    let error = from_fixture("variants/bpe.model").unwrap_err();
    assert!(error.hint().unwrap().contains("--features sentencepiece"));
}

#[cfg(feature = "sentencepiece")]
mod against_sentencepiece {
    use std::cell::RefCell;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    use sentencepiece::SentencePieceProcessor;

    use super::*;

    struct Pair(Encoder, SentencePieceProcessor);

    impl Pair {
        fn new(tokenizer: &Tokenizer) -> Self {
            let reference = SentencePieceProcessor::from_serialized_proto(tokenizer.file().1);
            Self(tokenizer.encoder(), reference.unwrap())
        }

        fn check(&mut self, text: &str) -> Vec<u32> {
            // Earlier ids in the output must not affect the result.
            let mut ids = vec![2];
            self.0.encode(text, &mut ids).unwrap();
            ids.remove(0);
            let expected: Vec<_> = self.1.encode(text).unwrap().iter().map(|p| p.id).collect();
            let same = ids.iter().zip(&expected).take_while(|(a, b)| a == b).count();
            let next = |ids: &[u32]| ids[same..].iter().copied().take(8).collect::<Vec<_>>();
            assert_eq!(next(&ids), next(&expected), "at id {same} of {text:.300?}");
            ids
        }
    }

    /// Strings full of what normalisers and ties are made of.
    fn awkward_text() -> impl Strategy<Value = String> {
        const PARTS: [&str; 24] = [
            " ",
            " ",
            "  ",
            "\t",
            "\n",
            "\r\n",
            "\u{a0}",
            "\u{3000}",
            "\u{2581}",
            "\u{1}",
            "\0",
            "\u{200b}",
            "\u{301}",
            "\u{a8}",
            "e",
            "\u{fb01}",
            "x",
            "\u{2026}",
            "\u{fdfa}",
            " the",
            "</s>",
            "<unk>",
            "<extra_id_1>",
            "\u{1100}\u{1161}",
        ];
        let visible = proptest::char::range('!', '~');
        let part = prop_oneof![
            6 => proptest::sample::select(&PARTS[..]).prop_map(String::from),
            3 => proptest::collection::vec(visible, 1..9).prop_map(String::from_iter),
            2 => (proptest::sample::select(&["-", ".", "A", "0", "*", "z"][..]), 2..20usize)
                .prop_map(|(unit, count)| unit.repeat(count)),
            1 => any::<char>().prop_map(String::from),
        ];
        proptest::collection::vec(part, 0..60).prop_map(|parts| parts.concat())
    }

    fn check_generated(tokenizer: &Tokenizer, cases: u32) {
        let state = RefCell::new((Pair::new(tokenizer), String::new()));
        let rng_seed = RngSeed::Fixed(7);
        let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
        let result = TestRunner::new(config).run(&awkward_text(), |text| {
            let (pair, all) = &mut *state.borrow_mut();
            let ids = pair.check(&text);
            assert_eq!(tokenizer.decode(&ids), pair.1.decode_piece_ids(&ids).unwrap());
            all.push_str(&text.replace('\u{2581}', ""));
            Ok(())
        });
        result.unwrap();
        let (mut pair, all) = state.into_inner();
        pair.check(&all);
    }

    #[test]
    fn generated_strings_with_t5() {
        check_generated(&from_hub("google-t5/t5-small"), 3000);
    }

    #[test]
    fn generated_strings_with_every_kind_of_model() {
        check_generated(&from_fixture("spiece.model").unwrap(), 1000);
        for name in ["bpe", "bytes", "phrases", "suffix", "symbols"] {
            check_generated(&from_fixture(&format!("variants/{name}.model")).unwrap(), 400);
        }
    }

    #[test]
    fn ids_wider_than_16_bits() {
        // Protobuf messages concatenate: these bytes put 70,000 more pieces before the model's own.
        let filler = (0..70_000).flat_map(|i| format!("\n\x0a\n\x08{i:07}\u{7f}").into_bytes());
        let bytes = filler.chain(std::fs::read(fixture("spiece.model")).unwrap());
        let tokenizer = Tokenizer::from_file("spiece.model", bytes.collect()).unwrap();
        assert_eq!(tokenizer.eos_id(), 70_001);
        check_generated(&tokenizer, 200);
    }

    #[test]
    #[ignore = "needs TPUFT_TEST_DATA"]
    fn all_real_prose_and_multilingual_text() {
        let data = PathBuf::from(std::env::var_os("TPUFT_TEST_DATA").expect("TPUFT_TEST_DATA"));
        let mut pair = Pair::new(&from_hub("google-t5/t5-small"));
        let mut bytes = 0;
        for folder in ["text", "tinyshakespeare", "multilingual", "parallel", "boolq"] {
            for file in data.join(folder).read_dir().unwrap() {
                let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
                bytes += text.len();
                text.lines().for_each(|line| drop(pair.check(line)));
                // Deep into a long text, rounding decides many words.
                pair.check(&text[..text.floor_char_boundary(150_000)]);
            }
        }
        assert!(bytes > 20_000_000, "only {bytes} bytes of text in {}", data.display());
    }
}

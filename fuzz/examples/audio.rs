//! Audio files of every format, down to their frames.

#![no_main]

use std::sync::{LazyLock, Mutex};

use tpuft_pipeline::audio::{Extractor, FrontEnd};

const MAX_FRAMES: usize = 20;

static EXTRACTOR: LazyLock<Mutex<Extractor>> =
    LazyLock::new(|| Mutex::new(FrontEnd::default().extractor().unwrap()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut values = Vec::new();
    match EXTRACTOR.lock().unwrap().log_mel(input.to_vec().into(), MAX_FRAMES, &mut values) {
        Ok(frames) => {
            assert!(frames <= MAX_FRAMES && values.len() == 80 * frames);
            assert!(values.iter().all(|value| value.is_finite()));
        }
        Err(error) => assert!(error.hint().is_some()),
    }
});

//! TFRecord framing and `tf.train.Example`. A fuzzer cannot guess checksums, so the input becomes
//! the payload of a good record, and its first two bytes choose the task and the damage.

#![no_main]

use std::sync::LazyLock;

use tpuft_fuzz::{read, task, write};
use tpuft_pipeline::task::{Overrides, Task};

const FILE: &str = "data.tfrecord";

static TASKS: LazyLock<[Task; 4]> = LazyLock::new(|| {
    [("text2text", false), ("text2text", true), ("squad", false), ("stsb", false)].map(
        |(name, ids)| {
            let mut overrides = Overrides::default();
            overrides.tokenized = ids;
            task(name, "validation", FILE, overrides).unwrap()
        },
    )
});

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    let masked = crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
    [bytes, &masked.to_le_bytes()].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, amount, payload @ ..] = input else { return };
    let length = (payload.len() as u64).to_le_bytes();
    let mut file = [with_checksum(&length), with_checksum(payload)].concat().repeat(2);
    let at = file.len().saturating_sub(1 + usize::from(*amount));
    match choice / 4 % 8 {
        1 => file.truncate(at),
        2 => file[at] ^= 1,
        // A length of the fuzzer's choosing, with the right checksum.
        3 => file.extend(with_checksum(&payload[..payload.len().min(8)])),
        4 => file = payload.to_vec(),
        _ => {}
    }
    write(FILE, &file);
    let _ = read(&TASKS[usize::from(choice % 4)]);
});

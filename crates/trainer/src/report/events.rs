//! TensorBoard's event files: `Event` protobufs in TFRecord framing.

use prost::Message;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    /// Optional so that zero is written: TensorBoard knows a scalar by this field's presence.
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

/// The record that starts a file.
pub(super) fn header(wall_time: f64) -> Vec<u8> {
    record(&Event { wall_time, file_version: Some("brain.Event:2".into()), ..Event::default() })
}

pub(super) fn scalars(
    wall_time: f64,
    step: u64,
    values: impl Iterator<Item = (String, f64)>,
) -> Vec<u8> {
    let values = values.map(|(tag, value)| Scalar { tag, simple_value: Some(value as f32) });
    let summary = Some(Summary { values: values.collect() });
    record(&Event { wall_time, step: step as i64, file_version: None, summary })
}

fn record(event: &Event) -> Vec<u8> {
    let masked =
        |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let payload = event.encode_to_vec();
    let length = (payload.len() as u64).to_le_bytes();
    [&length[..], &masked(&length), &payload, &masked(&payload)].concat()
}

//! The published peak rates of accelerators, for dense bf16 matrix products.

use super::{Appetite, Source};
use crate::runtime::Target;

struct Tpu {
    /// As in a slice's name.
    name: &'static str,
    /// As PJRT names a device.
    kind: &'static str,
    teraflops_per_device: f64,
    /// In a slice of several hosts. One of up to 8 devices may have a single, larger host.
    devices_per_host: usize,
}

#[rustfmt::skip]
const TPUS: [Tpu; 7] = [
    Tpu { name: "v2", kind: "TPU v2", teraflops_per_device: 23.0, devices_per_host: 8 },
    Tpu { name: "v3", kind: "TPU v3", teraflops_per_device: 61.5, devices_per_host: 8 },
    Tpu { name: "v4", kind: "TPU v4", teraflops_per_device: 275.0, devices_per_host: 4 },
    Tpu { name: "v5e", kind: "TPU v5 lite", teraflops_per_device: 197.0, devices_per_host: 4 },
    Tpu { name: "v5p", kind: "TPU v5", teraflops_per_device: 459.0, devices_per_host: 4 },
    Tpu { name: "v6e", kind: "TPU v6 lite", teraflops_per_device: 918.0, devices_per_host: 4 },
    Tpu { name: "tpu7x", kind: "TPU7x", teraflops_per_device: 1153.5, devices_per_host: 8 },
];

/// The SXM boards. Those for PCIe are slower, and have other names.
const GPUS: [(&str, f64); 3] = [("A100-SXM", 312.0), ("H100 80GB HBM3", 989.0), ("H200", 989.0)];

fn tpu(target: &Target) -> Option<&'static Tpu> {
    let name = target.to_string();
    TPUS.iter().find(|tpu| name.split('-').next() == Some(tpu.name))
}

/// The FLOP/s of a whole slice.
pub(super) fn peak(target: &Target) -> Option<f64> {
    tpu(target).map(|tpu| tpu.teraflops_per_device * 1e12 * target.devices() as f64)
}

/// The FLOP/s of `count` devices, from the runtime's description of them.
pub(super) fn peak_of_kind(description: &str, count: usize) -> Option<f64> {
    let mut kinds = TPUS.iter().map(|tpu| (tpu.kind, tpu.teraflops_per_device)).chain(GPUS);
    let (_, teraflops) = kinds.find(|(kind, _)| description.contains(kind))?;
    Some(teraflops * 1e12 * count as f64)
}

pub(super) fn hosts(target: &Target) -> usize {
    match tpu(target) {
        Some(tpu) if tpu.name.ends_with('e') && target.devices() <= 8 => 1,
        tpu => tpu.map_or(1, |tpu| target.devices().div_ceil(tpu.devices_per_host)),
    }
}

/// For the single-host slice of each generation.
pub(super) fn appetites(tokens_per_flop: f64) -> Vec<Appetite> {
    let appetite = |tpu: &Tpu| {
        let target = Target::parse(&format!("{}-8", tpu.name)).ok()?;
        let tokens_per_second = tokens_per_flop * peak(&target)?;
        Some(Appetite { target: target.to_string(), tokens_per_second, source: Source::Estimated })
    };
    TPUS.iter().filter_map(appetite).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_have_their_hosts_and_their_chips_peak() {
        for (name, expected_hosts, teraflops) in [
            ("v3-8", 1, 4.0 * 123.0),
            ("v3-32", 4, 16.0 * 123.0),
            ("v4-16", 2, 8.0 * 275.0),
            ("v5e-1", 1, 197.0),
            ("v6e-8", 1, 8.0 * 918.0),
            ("v6e-16", 4, 16.0 * 918.0),
        ] {
            let target = Target::parse(name).unwrap();
            assert_eq!((hosts(&target), peak(&target)), (expected_hosts, Some(teraflops * 1e12)));
        }
        assert_eq!(appetites(1.0).len(), TPUS.len());
    }

    #[test]
    fn a_lite_chip_is_not_taken_for_the_large_one() {
        let peaks = ["2 x TPU v5 lite", "2 x TPU v5", "2 x CPU"].map(|kind| peak_of_kind(kind, 2));
        assert_eq!(peaks, [Some(394e12), Some(918e12), None]);
    }
}

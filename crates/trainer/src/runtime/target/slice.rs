//! TPU generations, and the slices that Google Cloud names `v5e-8` and the like.

use std::fmt;
use std::str::FromStr;

use tpuft_pipeline::{Error, Result};

#[derive(Debug, PartialEq)]
struct Generation {
    name: &'static str,
    /// What a chip adds to the number in a slice's name: 2 where that counts TensorCores.
    counts_as: usize,
    devices_per_chip: usize,
    hbm_gib_per_chip: u64,
    /// The published peak rate over the multiplications that a chip does in a cycle.
    megahertz: u32,
    /// Whether chips are linked in three dimensions rather than two.
    cubic: bool,
    most_chips: usize,
}

#[rustfmt::skip]
const GENERATIONS: [Generation; 7] = [
    Generation { name: "v2", counts_as: 2, devices_per_chip: 2, hbm_gib_per_chip: 16, megahertz: 700, cubic: false, most_chips: 256 },
    Generation { name: "v3", counts_as: 2, devices_per_chip: 2, hbm_gib_per_chip: 32, megahertz: 940, cubic: false, most_chips: 1024 },
    Generation { name: "v4", counts_as: 2, devices_per_chip: 1, hbm_gib_per_chip: 32, megahertz: 1050, cubic: true, most_chips: 4096 },
    Generation { name: "v5e", counts_as: 1, devices_per_chip: 1, hbm_gib_per_chip: 16, megahertz: 1500, cubic: false, most_chips: 256 },
    Generation { name: "v5p", counts_as: 2, devices_per_chip: 1, hbm_gib_per_chip: 95, megahertz: 1750, cubic: true, most_chips: 6144 },
    Generation { name: "v6e", counts_as: 1, devices_per_chip: 1, hbm_gib_per_chip: 32, megahertz: 1750, cubic: false, most_chips: 256 },
    Generation { name: "tpu7x", counts_as: 2, devices_per_chip: 2, hbm_gib_per_chip: 192, megahertz: 2200, cubic: true, most_chips: 9216 },
];

impl Generation {
    /// The most compact grid of `chips`, if a slice can have that many.
    fn grid(&self, chips: usize) -> Option<Vec<usize>> {
        if chips == 2 || chips > self.most_chips {
            return None;
        }
        if !self.cubic {
            let side = 1 << (chips.checked_ilog2()? / 2);
            return chips.is_power_of_two().then(|| vec![side, chips / side]);
        }
        match chips {
            1 => Some(vec![1, 1, 1]),
            4 => Some(vec![2, 2, 1]),
            8 => Some(vec![2, 2, 2]),
            16 => Some(vec![2, 2, 4]),
            32 => Some(vec![2, 4, 4]),
            // Larger slices are built of cubes of 4 x 4 x 4.
            _ => (1..=6)
                .flat_map(|x| (x..=12).map(move |y| vec![4 * x, 4 * y, chips / (16 * x * y)]))
                .filter(|grid| grid[2] >= grid[1] && grid[2] % 4 == 0)
                .filter(|grid| grid.iter().product::<usize>() == chips)
                .min_by_key(|grid| grid[2]),
        }
    }
}

/// A TPU slice to compile for, such as `v3-8`, `v5e-1` or `v5e-256`.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    generation: &'static Generation,
    grid: Vec<usize>,
}

impl Target {
    /// Reads a slice's name as Google Cloud writes it.
    pub fn parse(text: &str) -> Result<Self> {
        let unknown = || Error::usage(format!("`{text}` is not a TPU slice"));
        let lower = text.to_lowercase().replace("v5litepod", "v5e");
        let (name, size) = lower.split_once('-').unwrap_or((&lower, ""));
        let generation = GENERATIONS.iter().find(|known| known.name == name).ok_or_else(|| {
            let names = GENERATIONS.map(|generation| generation.name).join(", ");
            unknown().with_hint(format!("write it as v5e-8, starting with one of {names}"))
        })?;
        let size = size.parse::<usize>().ok().filter(|size| size % generation.counts_as == 0);
        let grid = size.and_then(|size| generation.grid(size / generation.counts_as));
        let grid = grid.ok_or_else(|| {
            let usual = (0..14).map(|power| 1 << power).filter(|&n| generation.grid(n).is_some());
            let sizes: Vec<_> = usual.map(|n| (n * generation.counts_as).to_string()).collect();
            unknown().with_hint(format!("sizes of {name} are {}", sizes.join(", ")))
        })?;
        Ok(Self { generation, grid })
    }

    fn chips(&self) -> usize {
        self.grid.iter().product()
    }

    /// How many devices a mesh must span.
    pub fn devices(&self) -> usize {
        self.chips() * self.generation.devices_per_chip
    }

    /// The memory of one device. The runtime keeps a few percent of it for itself.
    pub fn hbm_bytes(&self) -> u64 {
        (self.generation.hbm_gib_per_chip << 30) / self.generation.devices_per_chip as u64
    }

    pub(super) fn hertz(&self) -> f64 {
        f64::from(self.generation.megahertz) * 1e6
    }

    /// libtpu's name for it, such as `v5e:2x4`.
    pub(super) fn topology(&self) -> String {
        let sides: Vec<_> = self.grid.iter().map(usize::to_string).collect();
        format!("{}:{}", self.generation.name, sides.join("x"))
    }

    /// A real v4 joins a chip's two cores into one device, and a described one only when told to.
    pub(super) fn options(&self) -> &'static [(&'static str, &'static str)] {
        if self.generation.name == "v4" { &[("chip_config_name", "megacore")] } else { &[] }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.generation.name, self.chips() * self.generation.counts_as)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_topologies_devices_and_memory() {
        for (name, topology, devices, gib) in [
            ("v2-8", "v2:2x2", 8, 8),
            ("v3-128", "v3:8x8", 128, 16),
            ("v4-8", "v4:2x2x1", 4, 32),
            ("v4-512", "v4:4x8x8", 256, 32),
            ("v5e-1", "v5e:1x1", 1, 16),
            ("v5litepod-8", "v5e:2x4", 8, 16),
            ("v5p-384", "v5p:4x4x12", 192, 95),
            ("v6e-256", "v6e:16x16", 256, 32),
            ("tpu7x-8", "tpu7x:2x2x1", 8, 96),
        ] {
            let target = Target::parse(name).unwrap();
            let actual = (target.topology(), target.devices(), target.hbm_bytes() >> 30);
            assert_eq!(actual, (topology.into(), devices, gib), "{name}");
        }
        for name in ["", "v5e", "v5e-0", "v5e-6", "v5e-512", "v4-0", "v4-1", "v4-200", "v9-8"] {
            assert!(Target::parse(name).unwrap_err().is_usage(), "{name}");
        }
    }
}

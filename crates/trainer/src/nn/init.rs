//! The values that a parameter starts from when there are no weights to load.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Parameter;
use crate::array::HostArray;

/// What each element of a parameter is drawn from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Init {
    Constant(f32),
    /// Around zero, with this standard deviation.
    Normal(f64),
    /// From minus this bound up to it.
    Uniform(f64),
}

impl Init {
    /// The values depend on the seed and the parameter's name alone, so every host draws the same.
    pub(crate) fn draw(self, seed: u64, parameter: &Parameter) -> HostArray {
        let key = xxh3_64_with_seed(parameter.name.as_bytes(), seed);
        let pair = |index: usize| {
            let bits = xxh3_64_with_seed(&(index as u64).to_le_bytes(), key);
            let [a, b] = [bits >> 32, bits & 0xFFFF_FFFF].map(|n| (n as f64 + 0.5) / 2f64.powi(32));
            match self {
                Self::Constant(value) => [value; 2],
                Self::Uniform(bound) => [a, b].map(|share| ((2.0 * share - 1.0) * bound) as f32),
                Self::Normal(deviation) => {
                    let radius = deviation * (-2.0 * a.ln()).sqrt();
                    let (sine, cosine) = (std::f64::consts::TAU * b).sin_cos();
                    [(radius * sine) as f32, (radius * cosine) as f32]
                }
            }
        };
        let values = (0..).flat_map(pair).take(parameter.shape().elements());
        HostArray::new(&parameter.dims, values.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mesh::Sharding;

    fn draw(init: Init, seed: u64, name: &str) -> Vec<f32> {
        let (name, sharding) = (name.into(), Sharding::replicated());
        init.draw(seed, &Parameter { name, dims: vec![199, 201], sharding }).to_vec()
    }

    #[test]
    fn values_have_the_moments_of_their_distribution() {
        // The mean, the variance and the fourth moment.
        for (init, expected) in
            [(Init::Normal(1.0), [0.0, 1.0, 3.0]), (Init::Uniform(2.0), [0.0, 4.0 / 3.0, 3.2])]
        {
            let values = draw(init, 0, "a");
            for (power, expected) in [1, 2, 4].into_iter().zip(expected) {
                let moment = values.iter().map(|x| x.powi(power)).sum::<f32>() / 39_999.0;
                assert!((moment - expected).abs() < 0.03 * power as f32, "{init:?}: {moment}");
            }
        }
    }

    #[test]
    fn the_seed_and_the_name_decide_the_values() {
        let values = |seed, name| draw(Init::Normal(0.02), seed, name);
        assert_eq!(values(1, "a"), values(1, "a"));
        assert_ne!(values(1, "a"), values(2, "a"));
        assert_ne!(values(1, "a"), values(1, "b"));
    }
}

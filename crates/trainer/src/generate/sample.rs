//! Drawing a token. Temperature, top-k and top-p apply in that order, as in transformers.

use xxhash_rust::xxh3::xxh3_64;

use super::Candidate;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sampling {
    pub temperature: f64,
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
}

/// A number from 0 up to 1 that is a hash of what it is for, so that it needs no state.
pub(super) fn uniform(key: [u64; 3]) -> f64 {
    (xxh3_64(key.map(u64::to_le_bytes).as_flattened()) >> 11) as f64 / 2f64.powi(53)
}

impl Sampling {
    /// The token that a [`uniform`] `draw` falls on. The logits are finite.
    pub(super) fn pick(&self, logits: &[f32], draw: f64) -> u32 {
        let mut best = (0, f32::MIN);
        for (id, &logit) in (0..).zip(logits) {
            if logit > best.1 {
                best = (id, logit);
            }
        }
        if self.temperature == 0.0 {
            return best.0;
        }
        let weight = |logit: f32| (f64::from(logit - best.1) / self.temperature).exp();
        let mut tokens: Vec<(u32, f64)> = (0..).zip(logits.iter().map(|&x| weight(x))).collect();
        let likeliest_first =
            |a: &(u32, f64), b: &(u32, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if let Some(k) = self.top_k.filter(|&k| k < tokens.len()) {
            tokens.select_nth_unstable_by(k, likeliest_first);
            tokens.truncate(k);
        }
        if self.top_k.is_some() || self.top_p.is_some() {
            tokens.sort_unstable_by(likeliest_first);
        }
        if let Some(p) = self.top_p {
            tokens.truncate(place_of(&tokens, p) + 1);
        }
        tokens[place_of(&tokens, draw)].0
    }
}

/// The `count` likeliest tokens, or all that there are, likeliest first.
pub(super) fn likeliest(logits: &[f32], count: usize) -> Vec<Candidate> {
    let mut tokens: Vec<(u32, f32)> = (0..).zip(logits.iter().copied()).collect();
    tokens.sort_by(|a, b| b.1.total_cmp(&a.1));
    let weight = |logit: f32| f64::from(logit - tokens[0].1).exp();
    let total: f64 = logits.iter().map(|&logit| weight(logit)).sum();
    let candidate =
        |&(id, logit)| Candidate { id, logit, probability: (weight(logit) / total) as f32 };
    tokens.iter().take(count).map(candidate).collect()
}

/// The first place at which the running sum of the weights reaches `share` of their total.
fn place_of(tokens: &[(u32, f64)], share: f64) -> usize {
    let mut left = share * tokens.iter().map(|(_, weight)| weight).sum::<f64>();
    let reached = tokens.iter().position(|(_, weight)| {
        left -= weight;
        left <= 0.0
    });
    reached.unwrap_or(tokens.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_drawn_as_often_as_their_probability_says() {
        let logits = [0.1_f32, 0.4, 0.2, 0.3].map(|p| p.ln() + 7.0);
        for (temperature, top_k, top_p, expected) in [
            (1.0, None, None, [1.0, 4.0, 2.0, 3.0]),
            (0.5, None, None, [1.0, 16.0, 4.0, 9.0]),
            (0.0, None, None, [0.0, 1.0, 0.0, 0.0]),
            (1e-300, None, None, [0.0, 1.0, 0.0, 0.0]),
            (1.0, Some(3), None, [0.0, 4.0, 2.0, 3.0]),
            (1.0, Some(9), None, [1.0, 4.0, 2.0, 3.0]),
            (1.0, None, Some(0.0), [0.0, 1.0, 0.0, 0.0]),
            (1.0, None, Some(0.75), [0.0, 4.0, 2.0, 3.0]),
            // Of the three that top-k leaves, the first two have 7/9.
            (1.0, Some(3), Some(0.75), [0.0, 4.0, 0.0, 3.0]),
        ] {
            let sampling = Sampling { temperature, top_k, top_p };
            let mut counts = [0.0; 4];
            for index in 0..10_000 {
                counts[sampling.pick(&logits, uniform([1, 2, index])) as usize] += 1e-4;
            }
            let total: f64 = expected.iter().sum();
            for (share, expected) in counts.into_iter().zip(expected.map(|weight| weight / total)) {
                let agrees = (share - expected).abs() < 0.02 && (share == 0.0) == (expected == 0.0);
                assert!(agrees, "{sampling:?}: {counts:?}");
            }
        }
    }
}

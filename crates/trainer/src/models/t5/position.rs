//! T5's relative position bias: a learned score per head for each bucket of distances.

use super::T5;
use crate::array::DType;
use crate::graph::Tensor;
use crate::nn::Scope;

/// Which keys a stack's queries can tell apart by distance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    BothWays,
    Backward,
}

impl T5 {
    /// The `f32` bias `[heads, queries, keys]` of a stack, for queries from position `first` on.
    ///
    /// An example's tokens are adjacent in its row, so distances within the row serve for all.
    pub(super) fn position_bias<'g>(
        &self,
        stack: &Scope<'g>,
        reach: Reach,
        first: Tensor<'g>,
        [queries, keys]: [usize; 2],
    ) -> Tensor<'g> {
        let graph = first.graph();
        let (mut least, mut most) = (vec![i32::MAX; self.buckets], vec![i32::MIN; self.buckets]);
        for offset in 1 - keys as i32..keys as i32 {
            let bucket = self.bucket(offset, reach);
            (least[bucket], most[bucket]) = (least[bucket].min(offset), most[bucket].max(offset));
        }
        // A product with a one-hot array, since the gradient of a gather this large is very slow.
        let dims = [self.buckets, queries, keys];
        let offset = graph.iota(&dims, 2) - graph.iota(&dims, 1) - first;
        let bound = |values| graph.vector(values).spread(&[1, 2], &dims);
        let one_hot = bound(least).less_or_equal(offset) & offset.less_or_equal(bound(most));
        let table = stack.at("block.0.layer.0.SelfAttention.relative_attention_bias").weight();
        table.einsum("nh,nqk->hqk", one_hot.cast(DType::F32))
    }

    /// The bucket of a key `offset` positions after its query. Half of a direction's buckets are
    /// exact distances, and the rest grow geometrically up to `max_distance`.
    fn bucket(&self, offset: i32, reach: Reach) -> usize {
        let (first, count, distance) = match reach {
            Reach::BothWays if offset > 0 => (self.buckets / 2, self.buckets / 2, offset),
            Reach::BothWays => (0, self.buckets / 2, -offset),
            Reach::Backward => (0, self.buckets, (-offset).max(0)),
        };
        let (distance, exact) = (distance as usize, count / 2);
        if distance < exact {
            return first + distance;
        }
        // In f32, as in pre-training: several distances fall exactly on a bucket's edge.
        let span = (self.max_distance as f64 / exact as f64).ln() as f32;
        let share = (distance as f32 / exact as f32).ln() / span;
        first + (exact + (share * (count - exact) as f32) as usize).min(count - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_change_where_those_of_transformers_do() {
        let config = r#"{"model_type": "t5", "vocab_size": 8, "d_model": 8, "d_kv": 8, "d_ff": 8,
            "num_heads": 1, "num_layers": 1}"#;
        let model = T5::new(serde_json::from_str(config).unwrap(), None).unwrap();
        let expected: serde_json::Value =
            serde_json::from_str(include_str!("../../../../../fixtures/t5/buckets.json")).unwrap();
        for (name, reach) in [("both_ways", Reach::BothWays), ("backward", Reach::Backward)] {
            let mut starts: Vec<_> = (-600..=600).map(|at| (at, model.bucket(at, reach))).collect();
            starts.dedup_by_key(|&mut (_, bucket)| bucket);
            assert_eq!(serde_json::json!(starts), expected[name], "{name}");
        }
    }
}

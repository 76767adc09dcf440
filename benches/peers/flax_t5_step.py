# /// script
# requires-python = "==3.11.*"
# dependencies = ["flax==0.10.7", "jax==0.6.2", "optax==0.2.9", "transformers==4.57.6"]
# ///
"""Writes the StableHLO of one training step of transformers' Flax T5.

The step has bf16 activations, f32 parameters that it donates, `rbg` dropout and Adafactor. It does
less than tpuft's: it cannot pack examples, has no z-loss, and shares one attention dropout mask
among all rows and heads. No weights are loaded.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
from transformers import FlaxT5ForConditionalGeneration, T5Config


def lower(model_name: str, batch_size: int, inputs_length: int, targets_length: int) -> str:
    config = T5Config.from_pretrained(model_name, dropout_rate=0.1)
    model = FlaxT5ForConditionalGeneration(config, dtype=jnp.bfloat16, _do_init=False)
    optimizer = optax.adafactor(1e-3)

    def loss_of(parameters: Any, batch: dict[str, Any], key: Any) -> Any:
        features = {name: value for name, value in batch.items() if name != "labels"}
        logits = model(**features, params=parameters, dropout_rng=key, train=True).logits
        losses = optax.softmax_cross_entropy_with_integer_labels(
            logits.astype(jnp.float32), batch["labels"]
        )
        weights = batch["decoder_attention_mask"]
        return (losses * weights).sum() / weights.sum()

    def step(parameters: Any, slots: Any, batch: dict[str, Any], key: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(parameters, batch, key)
        updates, slots = optimizer.update(gradients, slots, parameters)
        return optax.apply_updates(parameters, updates), slots, loss

    inputs = jax.ShapeDtypeStruct((batch_size, inputs_length), jnp.int32)
    targets = jax.ShapeDtypeStruct((batch_size, targets_length), jnp.int32)
    batch = dict.fromkeys(["input_ids", "attention_mask"], inputs)
    batch |= dict.fromkeys(["decoder_input_ids", "decoder_attention_mask", "labels"], targets)
    parameters = model.params_shape_tree
    slots = jax.eval_shape(optimizer.init, parameters)
    key = jax.random.key(0, impl="rbg")
    traced = jax.jit(step, donate_argnums=(0, 1)).trace(parameters, slots, batch, key)
    return str(traced.lower(lowering_platforms=("tpu",)).as_text(debug_info=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--inputs-length", type=int, required=True)
    parser.add_argument("--targets-length", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    args.out.write_text(lower(args.model, args.batch_size, args.inputs_length, args.targets_length))


if __name__ == "__main__":
    main()

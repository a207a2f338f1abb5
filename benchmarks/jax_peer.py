"""The paper's particle filter as a JAX user would write it: one jitted scan, float32."""

from functools import partial

import jax
import jax.numpy as jnp


@partial(jax.jit, static_argnums=(2, 3))
def run(xs, ys, q, n):
    p = xs.shape[2]
    gates = 4 * q * (p + q + 1)

    def step(carry, sample):
        (weights, key), (x, y) = carry, sample
        key, draw = jax.random.split(key)
        weights = weights + 0.02 * jax.random.normal(draw, weights.shape)
        w = weights[:gates].reshape(4 * q, p + q + 1, n)

        def cell(state, row):
            h, c = state
            z, i, f, o = jnp.split((w[:, :p] * row[:, None]).sum(1) + (w[:, p:-1] * h).sum(1) + w[:, -1], 4)
            c = jax.nn.sigmoid(i) * jnp.tanh(z) + jax.nn.sigmoid(f) * c
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        outputs = jax.lax.scan(cell, (jnp.zeros((q, n)), jnp.zeros((q, n))), x)[1]
        guess = (weights[gates:] * outputs.mean(0)).sum(0)
        mass = jnp.cumsum(jax.nn.softmax(-((guess - y) ** 2) / 0.02))
        keep = jnp.minimum(jnp.searchsorted(mass, (jnp.arange(n) + 0.5) / n), n - 1)
        return (weights[:, keep], key), guess.mean()

    start = 0.3 * jax.random.normal(jax.random.key(0), (gates + q, n))
    return jax.lax.scan(step, (start, jax.random.key(1)), (xs, ys))[1]

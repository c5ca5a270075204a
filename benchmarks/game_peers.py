"""The pricing game without tabq: two numba loops written for it alone, and many runs at once under JAX's `vmap`."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np

from examples.algorithmic_pricing import ALPHA, DECAY, GAMMA, PROFITS, SETTINGS

PRICES, INITIAL_Q, FACTOR = len(PROFITS), SETTINGS["initial_q"], math.exp(-DECAY)
STATES = PRICES**2


@numba.njit
def run_plain_numba(periods: int, seed: int) -> tuple[Any, int]:
    """Follows the paper's equations. Returns the Q-values, and the last period in which a greedy price changed."""
    np.random.seed(seed)
    q, prices = np.empty((2, STATES, PRICES)), np.zeros(2, np.int64)
    q[:, :] = INITIAL_Q
    best = np.full((2, STATES), INITIAL_Q.argmax())
    state, epsilon, changed_at = np.random.randint(STATES), 1.0, 0
    for period in range(periods):
        for firm in range(2):
            prices[firm] = np.random.randint(PRICES) if np.random.random() < epsilon else best[firm, state]
        next_state = prices[0] * PRICES + prices[1]
        for firm in range(2):
            target = PROFITS[prices[firm], prices[1 - firm]] + GAMMA * q[firm, next_state, best[firm, next_state]]
            q[firm, state, prices[firm]] += ALPHA * (target - q[firm, state, prices[firm]])
            greedy_price = 0
            for price in range(1, PRICES):
                if q[firm, state, price] > q[firm, state, greedy_price]:
                    greedy_price = price
            if greedy_price != best[firm, state]:
                best[firm, state], changed_at = greedy_price, period
        state, epsilon = next_state, epsilon * FACTOR
    return q, changed_at


@numba.njit(inline="always")
def _draw_uniform(rng_state: Any) -> tuple[Any, float]:
    """xorshift64, which is quicker than numba's own generator."""
    rng_state ^= rng_state << np.uint64(13)
    rng_state ^= rng_state >> np.uint64(7)
    rng_state ^= rng_state << np.uint64(17)
    return rng_state, np.int64(rng_state >> np.uint64(11)) * 2.0**-53


@numba.njit(fastmath=True)
def run_tuned_numba(periods: int, seed: int) -> tuple[Any, int]:
    """Like `run_plain_numba`, with one random draw per choice. Scans a row only when its maximum decreases."""
    q = np.empty((2, STATES, PRICES))
    q[:, :] = INITIAL_Q
    best = np.full((2, STATES), INITIAL_Q.argmax())
    rng_state, prices = np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15), np.zeros(2, np.int64)
    state, epsilon, changed_at = seed % STATES, 1.0, 0
    for period in range(periods):
        for firm in range(2):
            rng_state, draw = _draw_uniform(rng_state)
            prices[firm] = min(int(draw / epsilon * PRICES), PRICES - 1) if draw < epsilon else best[firm, state]
        next_state = prices[0] * PRICES + prices[1]
        for firm in range(2):
            price, greedy_price = prices[firm], best[firm, state]
            old, max_q = q[firm, state, price], q[firm, state, greedy_price]
            target = PROFITS[price, prices[1 - firm]] + GAMMA * q[firm, next_state, best[firm, next_state]]
            q[firm, state, price] = new = old + ALPHA * (target - old)
            if new > max_q:
                best[firm, state] = price
            elif price == greedy_price and new < old:
                for other in range(PRICES):
                    if q[firm, state, other] > new:
                        best[firm, state], new = other, q[firm, state, other]
            if best[firm, state] != greedy_price:
                changed_at = period
        state, epsilon = next_state, epsilon * FACTOR
    return q, changed_at


def _run_jax(periods: int, key: Any) -> tuple[Any, Any]:
    """Uses float32 and precomputed random numbers, both for speed."""
    firms, profits = jnp.arange(2), jnp.asarray(PROFITS)

    def play(carry: Any, inputs: Any) -> tuple[Any, None]:
        (q, state, changed_at), (period, explores, random_prices) = carry, inputs
        rows = q[:, state]
        greedy_prices = rows.argmax(axis=1)
        prices = jnp.where(explores, random_prices, greedy_prices)
        next_state = prices[0] * PRICES + prices[1]
        target = profits[prices, prices[::-1]] + GAMMA * q[:, next_state].max(axis=1)
        rows = jnp.where(jnp.arange(PRICES) == prices[:, None], rows + ALPHA * (target[:, None] - rows), rows)
        changed_at = jnp.where((rows.argmax(axis=1) != greedy_prices).any(), period, changed_at)
        return (q.at[firms, state].set(rows), next_state, changed_at), None

    keys, period_indices = jax.random.split(key, 3), jnp.arange(periods)
    explores = jax.random.uniform(keys[0], (periods, 2)) < jnp.exp(-DECAY * period_indices)[:, None]
    random_prices = (jax.random.uniform(keys[1], (periods, 2)) * PRICES).astype(int)
    first = jnp.broadcast_to(INITIAL_Q, (2, STATES, PRICES)), jax.random.randint(keys[2], (), 0, STATES), 0
    (q, _, changed_at), _ = jax.lax.scan(play, first, (period_indices, explores, random_prices))
    return q, changed_at


@partial(jax.jit, static_argnums=(0, 1))
def _run_jax_batch(periods: int, runs: int, seed: int) -> Any:
    return jax.vmap(partial(_run_jax, periods))(jax.random.split(jax.random.key(seed), runs))


def run_jax_batch(periods: int, runs: int, seed: int) -> Any:
    return jax.block_until_ready(_run_jax_batch(periods, runs, seed))

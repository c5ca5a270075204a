"""An environment for sweep tests. It is in its own module so that worker processes import nothing else."""

import os

from tabq.envs import GridWorld


class SeedRewardEnv(GridWorld):
    """One-step episodes whose reward is the first reset's seed. `error_seed` raises, and `crash_seed` exits."""

    def __init__(self, error_seed=None, crash_seed=None, reset_seeds=None):
        super().__init__()
        self.seed, self.error_seed, self.crash_seed, self.reset_seeds = (
            None,
            error_seed,
            crash_seed,
            [] if reset_seeds is None else reset_seeds,
        )

    def reset(self, *, seed=None, options=None):
        if self.seed is None:
            self.seed = seed
            self.reset_seeds.append(seed)
        if self.seed == self.error_seed:
            raise ValueError("no such level")
        if self.seed == self.crash_seed:
            os._exit(1)
        return 0, {}

    def step(self, action):
        return 0, self.seed, True, False, {}

"""Every Python that a test starts reads this. Collecting garbage less often takes a quarter off its imports."""

import gc

gc.set_threshold(100_000)

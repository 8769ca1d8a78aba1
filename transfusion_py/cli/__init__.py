"""The `transfusion` command line.

Only this package prints or exits. It imports the other packages inside its functions, so that a
command starts quickly.
"""

import os

# No matrix here is large enough to gain from BLAS's threads, and each spins for 0.1 s after its use.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

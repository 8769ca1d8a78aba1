"""Speed and memory, as ratios within one run. Run them on an otherwise idle machine."""

import sys
from pathlib import Path

# The numpy twins, the bag builders and the live bench of the tests are the peers here.
sys.path.append(str(Path(__file__).parents[1] / "test"))

"""The entry point of `lidar_transfusion_node`."""

import gc
import logging
import os
import signal
import sys
import threading

from transfusion_py.errors import TransfusionError, advising_for

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_FAILED_TO_START = 2


@advising_for("node")
def main() -> None:
    """Run the node until a signal comes, and then end with status 0."""
    for number in _SIGNALS:  # exit at once during the slow start, when there is nothing to save
        signal.signal(number, lambda *_: os._exit(0))
    # The kernels compile at import, before ROS's log is there.
    early = logging.getLogger("transfusion_py.kernels")
    early.handlers, early.propagate = [logging.StreamHandler()], False
    early.setLevel(logging.INFO)
    try:
        from transfusion_py.ros.installed import require_ros

        require_ros()
        from transfusion_py.ros import node

        running = node.start(sys.argv)
    except TransfusionError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_FAILED_TO_START)
    except ImportError as error:
        print(
            f"Error: {sys.executable} cannot import what the node needs ({error}). Activate the "
            "environment in which you ran `pip install`, then rebuild with `python -m colcon build`.",
            file=sys.stderr,
        )
        sys.exit(_FAILED_TO_START)
    stopping = threading.Event()
    for number in _SIGNALS:
        signal.signal(number, lambda *_: stopping.set())
    if not node.serve(running, stopping):
        os._exit(0)
    for number in _SIGNALS:  # launch sends a second signal, which must not change the exit status
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # The collections at exit would walk all of numba's objects.


if __name__ == "__main__":
    main()

import itertools
import json
import logging
import os
import resource
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from support import models

from transfusion_py.cli.main import main

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# A run in the background starts with SIGINT ignored, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
with suppress(ImportError):  # it makes every later logger keep its records to itself
    import launch_ros  # noqa: F401
logging.setLoggerClass(logging.Logger)
logging.getLogger().setLevel(logging.WARNING)  # which that import lowers too
logging.getLogger("transfusion_py.kernels").setLevel(logging.WARNING)  # any test may be the first
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--renew-manual", action="store_true", help="rewrite the manual's stale outputs"
    )


def pytest_collection_modifyitems(items):
    for item in items:
        if {"private_network", "browser"} & set(item.fixturenames):
            item.add_marker("heavy")


@pytest.fixture(autouse=True)
def untraced_pytorch():
    """pytest listens to each logger that does not propagate, and this one then slows an export."""
    logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the user's ~/autoware_data."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return folder


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real recordings are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    """A quick model on Autoware's grid, whose one box changes with any of its inputs."""
    return models.probe(tmp_path_factory.mktemp("probe"))


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        """The one line of a refusal."""
        assert (self.status, "Traceback" in self.err) == (2, False), self
        (line,) = [line for line in self.err.splitlines() if line.startswith("Error:")]
        return line


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs `transfusion` in this process, in the test's folder. It must succeed unless check=False."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, check=True):
        monkeypatch.setattr(sys, "argv", ["transfusion", *map(str, arguments)])
        capfd.readouterr()
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            with pytest.raises(SystemExit) as ended:
                main()
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
            logging.getLogger("transfusion_py").handlers = []
            logging.getLogger("transfusion_py").setLevel(logging.NOTSET)
        result = Run(ended.value.code or 0, *capfd.readouterr())
        assert not (check and result.status), result.err
        return result

    return run


@pytest.fixture
def refusal(cli):
    """Runs a command that must be refused, and gives its one line."""
    return lambda *arguments: cli(*arguments, check=False).error


@pytest.fixture
def spared(refusal, tmp_path):
    """Runs a command that must be refused and change nothing, and gives its one line."""

    def read_all():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(*command):
        before = read_all()
        line = refusal(*command)
        assert read_all() == before
        return line

    return run


@pytest.fixture
def full_disk():
    """Gives a block in which the system refuses to let any file grow past so many bytes."""

    @contextmanager
    def limit(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limit


@pytest.fixture
def detect(cli, probe, tmp_path):
    """Runs `detect` with the probe model, and gives the lines."""

    def run(*arguments, model=probe):
        cli("detect", *arguments, "--model", model, "-o", "out.jsonl", "--force")
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    return run


@pytest.fixture(scope="session")
def private_network():
    if not os.environ.get("TRANSFUSION_PRIVATE_NETWORK"):
        pytest.skip("this needs a private network namespace: run it through tools/isolated")


# Each of pytest-xdist's two workers has DDS domains of its own: the even ones, or the odd ones.
_domains = itertools.count(os.environ.get("PYTEST_XDIST_WORKER") == "gw1", 2)


@pytest.fixture
def bench(private_network, tmp_path, probe, monkeypatch):
    """A test's own DDS domain, with a node that plays the rest of the robot."""
    pytest.importorskip("rclpy")
    from support.live import Bench

    monkeypatch.setenv("ROS_DOMAIN_ID", str(1 + next(_domains) % 100))
    with Bench(tmp_path, probe) as running:
        yield running


@pytest.fixture(params=["own buffer", "tf2_ros"])
def either_tf(request, bench):
    """Runs a test on each of the node's two ways to keep poses."""
    if request.param == "tf2_ros":
        pytest.importorskip("tf2_ros")
    else:
        bench.hidden.append("tf2_ros")

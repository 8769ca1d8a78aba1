PYTHON ?= python3
OUT ?= demo_output
BAG ?=

BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# A sourced ROS keeps some of its Python packages, and numpy 1.x, in the system's folders.
VENV_FLAGS := $(if $(ROS_DISTRO),--system-site-packages)
CONSTRAINTS := $(if $(filter humble jazzy kilted,$(ROS_DISTRO)),-c requirements/humble-constraints.txt)

.PHONY: setup demo quick test lint ros core-humble core-lowest bench clean

setup: .venv/installed

.venv/installed: setup.py
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(PIP) --upgrade pip
	$(PIP) $(CONSTRAINTS) --editable .
	touch $@

.venv/installed-for-tests: .venv/installed requirements/test.txt
	$(PIP) $(CONSTRAINTS) --requirement requirements/test.txt
	$(PIP) --no-deps nuscenes-devkit==1.2.0 norfair==2.3.0
	touch $@

demo: setup
	@$(BIN)/python tools/setup_ros.py tf2_msgs autoware_perception_msgs || true
	@tools/isolated python tools/demo.py "$(OUT)" $(if $(BAG),"$(BAG)")

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

quick: lint
	$(BIN)/python -m pytest -q -m "not heavy and not slow" --numprocesses auto -r fE

ros: setup
	$(BIN)/python tools/setup_ros.py

core-humble core-lowest: core-%: setup
	tools/test_core $*

test: export OPENBLAS_NUM_THREADS = 1
test: .venv/installed-for-tests
	$(MAKE) --jobs 2 --output-sync --no-print-directory ros core-humble core-lowest lint
	tools/isolated python -m pytest --numprocesses 2 --dist loadfile

bench: .venv/installed-for-tests ros
	$(PIP) $(CONSTRAINTS) --no-deps openvino
	tools/isolated python -m benchmarks.speed

clean:
	rm -rf .venv .venv-ros .venv-humble .venv-lowest build dist demo_output

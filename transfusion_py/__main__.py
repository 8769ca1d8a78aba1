"""Runs the command line for `python -m transfusion_py`."""

from transfusion_py.cli.main import main

if __name__ == "__main__":
    main()

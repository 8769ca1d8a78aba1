"""The parameters, and the files that hold them."""

from transfusion_py.config.parameters import Config

__all__ = ["Config"]

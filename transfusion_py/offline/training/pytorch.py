"""Checks that a safe version of PyTorch is installed. This module can be imported without it."""

from transfusion_py.errors import SetupError

# Before 2.10, a crafted file could run code in `torch.load`, even with `weights_only=True`.
_OLDEST_SAFE_VERSION = "2.10"
_INSTALL = "pip install 'transfusion_py[train]'"


def require_pytorch() -> None:
    """Raise SetupError if PyTorch is missing, or too old to load weights safely."""
    try:
        import torch
        from torch.torch_version import TorchVersion
    except ImportError as error:
        raise SetupError(
            f"Training needs PyTorch, which cannot be imported ({error}). Install it with: {_INSTALL}"
        ) from error
    if TorchVersion(torch.__version__) < _OLDEST_SAFE_VERSION:
        raise SetupError(
            f"PyTorch {torch.__version__} is installed, but training needs {_OLDEST_SAFE_VERSION} "
            f"or later: in older versions, a weights file can run code. Upgrade it with: {_INSTALL}"
        )

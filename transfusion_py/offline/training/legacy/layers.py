"""Layers and small tensor operations that the networks' steps share."""

from torch import Tensor


def zeros_at_run_time(values: Tensor, *shape: int) -> Tensor:
    """Return zeros that depend on `values`, so that the exporter does not store them in the file."""
    return (values.reshape(-1)[:1] * 0).expand(shape)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, in a form that is exported as one Gather."""
    rows = table.index_select(0, indices.reshape(-1))
    return rows if indices.ndim == 1 else rows.reshape(*indices.shape, *table.shape[1:])


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table.flatten()[indices]`, exported as GatherElements: faster for scalars."""
    values = table.reshape(-1).gather(0, indices.reshape(-1))
    return values if indices.ndim == 1 else values.reshape(indices.shape)

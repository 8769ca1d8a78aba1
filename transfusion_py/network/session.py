"""One loaded network, bound by tensor name and tried once before the first cloud."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, ModelError
from transfusion_py.network import providers, tensors
from transfusion_py.network.models import Model

Tensors = dict[str, NDArray[Any]]


class Network:
    """Runs a model that has been checked against the parameters."""

    def __init__(self, model: Model, config: Config, threads: int | None = None) -> None:
        self.session, self.provider = providers.open_session(model, config, threads)
        try:
            self._types = tensors.input_types(self.session.get_inputs(), self.session.get_outputs())
            outputs = self(_trial_pillars(config))
            self.output_shapes = {name: value.shape for name, value in outputs.items()}
            tensors.check_outputs(self.output_shapes, config)
        except InferenceError as error:
            grid = "{} x {}".format(*config.grid_size)
            raise ModelError(
                f"{model.onnx_path} does not run on a grid of {grid} pillars. Are point_cloud_range "
                f"and voxel_size the model's own? {error}"
            ) from None
        except ModelError as error:
            raise ModelError(f"{model.onnx_path} does not fit: {error}.") from None

    def __call__(self, inputs: Mapping[str, NDArray[Any]]) -> Tensors:
        feed = {name: inputs[name].astype(kind, copy=False) for name, kind in self._types.items()}
        with _as_inference_error():
            values = self.session.run(list(tensors.OUTPUTS), feed)
        return dict(zip(tensors.OUTPUTS, values, strict=True))

    def run_bound(self, inputs: Mapping[str, Any], device: str = "cuda") -> Tensors:
        """Run on tensors where they lie, through I/O binding. The outputs come to the host."""
        with _as_inference_error():
            binding = self.session.io_binding()
            for name, tensor in inputs.items():
                interface = (
                    tensor.__cuda_array_interface__
                    if device == "cuda"
                    else tensor.__array_interface__
                )
                binding.bind_input(
                    name, device, 0, tensor.dtype.type, tensor.shape, interface["data"][0]
                )
            for name in tensors.OUTPUTS:
                binding.bind_output(name)
            self.session.run_with_iobinding(binding)
            return dict(zip(tensors.OUTPUTS, binding.copy_outputs_to_cpu(), strict=True))


@contextmanager
def _as_inference_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise InferenceError(f"The network failed: {' '.join(str(error).split())[:300]}") from None


def _trial_pillars(config: Config) -> Tensors:
    """Pillars from the grid's first cell to its last: a model with a smaller canvas fails on them."""
    width, height = config.grid_size
    count = min(max(providers.pillar_profile(config)[0], 2), width * height)
    return pillars_at(np.linspace(0, width * height - 1, count).round().astype(np.int32), config)


def pillars_at(cells: NDArray[Any], config: Config) -> Tensors:
    """The inputs for one point in the middle of each of these cells."""
    count, width = len(cells), config.grid_size[0]
    coors = np.zeros((count, 4), np.int32)
    coors[:, 2], coors[:, 3] = np.divmod(cells, width)
    voxels = np.zeros((count, 20, 5), np.float32)
    voxels[:, 0, :2] = (coors[:, :1:-1] + 0.5) * config.voxel_size[:2] + config.point_cloud_range[
        :2
    ]
    return {"voxels": voxels, "num_points": np.ones(count, np.int32), "coors": coors}

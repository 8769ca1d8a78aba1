"""Hands a cloud's storage on to a later one. New memory costs a page fault for every 200 points."""

from collections.abc import Sequence

from transfusion_py.preprocess.decode import DecodedCloud, Rows


class BufferPool:
    """Keeps one spare block. If it is not enabled, every cloud gets storage of its own."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self.spare: Rows | None = None

    def room_for(self, past: Sequence[DecodedCloud]) -> int:
        """The rows to keep free behind a new cloud, so that its past sweep fits there."""
        return len(past[0].rows) if past and self._enabled else 0

    def release(self, clouds: Sequence[DecodedCloud], still_needed: Sequence[DecodedCloud]) -> None:
        """Take the storage of one of the clouds that no cache needs after this frame."""
        if self._enabled:
            self.spare = next((c.storage for c in clouds if c not in still_needed), None)

import pytest
from support import fuzzing


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", fuzzing.TARGETS)
def test_damaged_input_is_read_or_refused(name, tmp_path):
    assert set(fuzzing.fuzz(name, tmp_path, range(200))) == {True, False}

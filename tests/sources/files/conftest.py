import pytest

from monitor.errors import Refusal
from monitor.sources.files import limits
from tests.support.files import read_path


@pytest.fixture
def read_content(tmp_path):
    """A function that writes text or bytes to a file, and reads it with the given `FileOptions` fields."""

    def write_and_read(content, name="pump.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_path(tmp_path / name, **options)

    return write_and_read


@pytest.fixture
def get_refusal(read_content):
    """Like `read_content`, but expects a `Refusal` and returns its message."""

    def read_and_catch(content, name="pump.csv", **options):
        with pytest.raises(Refusal) as raised:
            read_content(content, name, **options)
        return str(raised.value)

    return read_and_catch


@pytest.fixture
def small_blocks(monkeypatch):
    """Shrink the head and the blocks, so that a short file takes the code paths of a long one."""
    monkeypatch.setattr(limits, "HEAD_ROWS", 12)
    monkeypatch.setattr(limits, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(limits, "BLOCK_CELLS", 12)

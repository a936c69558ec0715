"""A client that is cut off from its engine leaves a log that lacks the container's last output."""

import io

import pytest

from caliban.runtime.containers import append_missing_output

OUTPUT = b"loss=3\nslow\nloss=2\nslow\nloss=1\n"
ERROR = b'level=error msg="error waiting for container: unexpected EOF"\n'


@pytest.mark.parametrize(
    ("log", "appended"),
    [
        (b"", OUTPUT),
        (OUTPUT, b""),
        (OUTPUT + ERROR, b""),
        (b"loss=3\nslow\nlo", b"ss=2\nslow\nloss=1\n"),
        (ERROR, OUTPUT),
        (ERROR.strip(), b"\n" + OUTPUT),
        (b"loss=3\nslow\n" + ERROR, b"loss=2\nslow\nloss=1\n"),
        (b"WARNING: No swap limit.\nloss=3\n", b"slow\nloss=2\nslow\nloss=1\n"),
        (b"slow\nloss=3\nloss=2\n" + ERROR, b"slow\nloss=1\n"),
    ],
)
def test_each_line_of_the_output_ends_up_in_the_log_once(tmp_path, log, appended):
    path = tmp_path / "log"
    path.write_bytes(log)
    for _ in range(2):  # A process that is killed at this step leaves it for another to repeat.
        append_missing_output(path, io.BytesIO(OUTPUT))
        assert path.read_bytes() == log + appended

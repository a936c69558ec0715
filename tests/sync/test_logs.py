import random

import pytest

from caliban.sync.log_view import Screen, last_lines
from tests.support.workspace import JOB

pytestmark = pytest.mark.slow


def shown(pieces, colour=False):
    screen = Screen(colour)
    return "".join(map(screen.feed, pieces)) + screen.finish()


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"10%\r20%\r100%\ndone", "100%\ndone\n"),
        (b"windows\r\nlines\r\n", "windows\nlines\n"),
        (b"1/3\b\b\b2/3\b\b\b3/3\n", "3/3\n"),
        (b"\x1b[31mred\x1b[0m \x1b[2J\x1b]0;title\x07\x1bcplain\x07\n", "red plain\n"),
        (b"caf\xc3\xa9 \xff\n", "café \ufffd\n"),
    ],
)
def test_a_log_is_shown_as_it_last_looked_however_it_arrives(data, text):
    chance = random.Random(0)
    assert shown([data]) == text
    for _ in range(50):
        cuts = sorted(chance.choices(range(len(data)), k=4))
        assert shown(data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)) == text


def test_only_colours_reach_a_terminal():
    assert shown([b"\x1b[1;31mred\x1b[2J\n"], colour=True) == "\x1b[1;31mred\n"


@pytest.mark.parametrize("ending", ["", "\n"])
def test_tail_counts_lines_across_pieces(tmp_path, ending):
    lines = [f"line {number}" for number in range(30_000)]
    (tmp_path / "log").write_text("\n".join(lines) + ending)
    for count in (1, 2, 20_000, 30_000, 40_000):
        assert last_lines(tmp_path / "log", count) == lines[-count:]


def test_a_progress_bar_keeps_its_bytes_shows_its_last_state_and_is_live(workspace):
    bar = "for n in range(10_000): print(f'\\rstep {n}', end='')\n"
    workspace.write("job.py", bar + JOB.replace('print("hello from job", job)', ""))
    workspace.hold()
    follower = workspace.start("logs", "--follow", 1)
    assert follower.stdout.read(9) == "step 9999"
    workspace.release()
    assert follower.wait() == 0
    assert workspace.call("logs", 1).stdout == "step 9999\n"
    assert workspace.call("logs", 1, "--tail", "0").stdout == ""
    assert workspace.call("logs", 1, "--raw").stdout == "".join(
        f"\rstep {n}" for n in range(10_000)
    )


def test_a_gigabyte_with_no_newline_takes_flat_memory(workspace):
    # A hole in the file stands for most of the output, to spare the disk.
    workspace.write(
        "job.py", "import os; os.ftruncate(1, 2**30); print('the end', end=''); exit(1)"
    )
    workspace.caliban("run", "--detach", "job.py")
    workspace.call("wait", code=1)
    for words in (["status"], ["show", 1], ["logs", "--tail", 5, 1], ["logs", "--raw", 1]):
        assert workspace.peak_memory(*words) < 300e6
    assert workspace.call("logs", "--tail", 1, 1).stdout.endswith("the end\n")


def test_an_endless_line_is_passed_on_rather_than_held():
    screen = Screen()
    passed = sum(len(screen.feed(b"x" * 50_000)) for _ in range(100))
    assert passed > 5_000_000 - 100_000
    assert passed + len(screen.finish()) == 5_000_001

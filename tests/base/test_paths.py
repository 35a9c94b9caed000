"""Reading a file that a user controls always ends, and at a bounded cost."""

import os

import pytest

from tests.support.sandbox import write
from worktreed.base.paths import UnsuitableFile, read_text


def test_a_pipe_or_a_device_is_refused_by_name(box):
    os.mkfifo(pipe := box.root / "pipe")
    (zeros := box.root / "zeros").symlink_to("/dev/zero")
    for path in (str(pipe), str(zeros)):
        with pytest.raises(UnsuitableFile, match="not a regular file") as refusal:
            read_text(path)
        assert refusal.value.filename == path


def test_a_link_to_dev_null_is_empty_and_a_folder_is_no_file(box):
    (off := box.root / "off").symlink_to(os.devnull)
    assert read_text(str(off)) == ""
    assert read_text(str(box.root)) is None


def test_the_limit_is_exact_even_for_a_file_that_reports_no_size(box):
    path = str(write(box.root / "file", "x" * 10))
    assert read_text(path, 10) == "x" * 10
    assert read_text("/proc/self/status").startswith("Name:")
    for larger in (path, "/proc/self/status"):
        with pytest.raises(UnsuitableFile, match="limit of 9 bytes"):
            read_text(larger, 9)

"""The objects that a trial merge writes into its scratch folder."""

from concurrent.futures import ThreadPoolExecutor

from worktreed.git.scratch_objects import add_object, write_objects


def test_sides_that_share_their_objects_can_be_written_at_the_same_time(box):
    objects, folder = {}, box.root / ".worktreed-scratch"
    ids = [add_object(objects, "blob", b"%d" % number, "sha1") for number in range(300)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write_objects, [str(folder)] * 4, [objects] * 4))
    box.git(box.root, "init", "-q", "--object-format=sha1", "reader")
    box.env["GIT_OBJECT_DIRECTORY"] = str(folder)
    listed = box.git(box.root / "reader", "cat-file", "--batch-all-objects", "--batch-check")
    assert [line.split()[0] for line in listed.splitlines()] == sorted(ids)

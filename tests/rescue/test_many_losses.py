"""A scan still finishes when very many saved files have gone at once."""

from tests.support.sandbox import spy_on_git, write


def test_the_more_files_have_gone_the_fewer_commits_are_searched(box, repo):
    for _ in range(10):
        box.commit(repo)
    names = sorted(f"many/{number}.txt" for number in range(5100))
    for name in names:
        write(repo / name)
    note_lookups = f'tee {box.private}/lookups.$$ | {box.real_git} "$@"; exit'
    spy_on_git(box, f'case "$*" in *--batch-check*) {note_lookups};; esac')
    box.stand_in(repo)
    client = box.serve()
    client.precheck(repo)
    client.call("daemon.settle")

    (repo / "many").rename(box.root / "many")
    client.call("daemon.settle")
    assert sorted(client.call("verdict", path=repo)["lost"]["files"]) == names
    lookups = [file.read_bytes().count(b":many/") for file in box.private.glob("lookups.*")]
    assert len(names) <= max(lookups) <= 50_000

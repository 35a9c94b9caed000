"""The guard's decision for each of many commands, in one checkout that a coworker shares."""

import pytest

from tests.support.hooks import shell_event
from tests.support.sandbox import Sandbox, write

DENIED = r"""
git stash
git stash push -m wip
git stash -u
git stash save "my work"
git stash push -- f
git stash -m list
git reset --hard
git reset --har
git reset HEAD --hard
git reset --soft HEAD~1
git reset HEAD^
git reset --keep other
git reset both
git reset
git checkout .
git checkout -- f
git checkout f
git checkout HEAD -- staged
git checkout -- '*.py'
git checkout -- {clean,f}
git checkout deleted
git checkout -f
git checkout other
git checkout -b new
git checkout -
git checkout --detach
git switch other
git switch -c new
git switch --discard-changes main
git restore .
git restore src
git restore --source=HEAD~1 staged
git restore -SW staged
git restore --staged both
git clean -f
git clean -fd src
git clean -xdf
git clean --force -X
git add -A
git add --all
git add .
git add -u
git add :/
git add *
git add . ':!f'
git commit -a -m x
git commit -am "fix -n"
git commit -m x .
git commit --amend --no-edit
git pull
git pull --rebase origin main
git merge other
git rebase other
git rebase -i HEAD~1
git rm -f f
git bisect start HEAD HEAD~1
git update-ref HEAD other
git read-tree --reset -u HEAD
git checkout-index -af
git worktree remove --force ../busy
git worktree remove -f busy
git status && git reset --hard && git clean -fd
make || git reset --hard
true; git stash
git fetch<NL>git reset --hard
git stash | cat
yes | git clean -f
(git reset --hard)
{ git reset --hard; }
git reset --hard &
! git stash
echo "$(git stash)"
x=`git stash`
cat <(git stash)
cat <<EOF<NL>$(git stash)<NL>EOF
cat <<EOF >note && git stash<NL>x<NL>EOF
git >/dev/null reset 2>&1 --hard
git re\<NL>set \<NL> --hard
"git" 're'set --"hard"
\git stash
/usr/bin/git stash
if true; then git stash; fi
while read x; do git restore "$x"; done
for d in ../quiet .; do git -C "$d" reset --hard; done
case a in a) git stash;; esac
undo() { git reset "$@"; }; undo --hard
cmd="git reset --hard"; $cmd
cd src && git add .
cd src && git checkout a.py
cd ../quiet && cd - && git stash
cd ../busy && git stash
cd ~/../busy; git stash
cd absent; git stash
(cd ../quiet); git stash
cd ../quiet | cat; git stash
pushd ../quiet && popd && git stash
cd "$(git rev-parse --show-toplevel)" && git stash
mkdir new && cd new && git reset --hard
d=../busy; git -C "$d" stash
git -C ../busy reset --hard
git -C .. -C busy stash
git -c core.pager=cat --no-pager stash
git --git-dir=../busy/.git --work-tree=../busy reset --hard
cd / && GIT_DIR=REPO/.git GIT_WORK_TREE=REPO git reset --hard
A=1 git stash
env A=1 git stash
env -i -C ../busy git stash
env -S 'git stash'
sudo git reset --hard
sudo -u root -E env timeout 5 nice -n 3 git stash
command git stash
time git stash
git diff --name-only | xargs git checkout --
bash -c 'git reset --hard'
sh -euc "cd ../busy && git stash"
bash -o pipefail -lc 'git "$1"' _ stash
sudo bash -c "bash -c 'git stash'"
bash <<'EOF'<NL>git stash<NL>EOF
sh <<< 'git stash'
echo git stash | sh
eval 'git stash'
git add -A && git commit -F - <<'EOF' 2>&1 | tail -3<NL>m<NL>EOF
python3 - <<'EOF' 2>&1 | tail -3<NL>print(1 << 2)<NL>EOF<NL>git reset --hard
cat > x <<'EOF'; git add -A<NL>m<NL>EOF
cat <<A <<-B | sh<NL>a<NL>A<NL>git stash<NL>	B
echo $((1 << 2)) "<<x"<NL>git stash
git status<NL>cd ../typo<NL>git reset --hard
gh pr checkout 12
time { git stash; }
git merge --edit other
git checkout has-new -- new.txt
git restore -s has-new new.txt
git nuke
git NUKE
git co .
git twice
git wipe
git in ../busy
git -c alias.x=stash x
git stash pop
git stash drop stash@{0}
git stash clear
"""
HARMLESS = r"""
ls -la
git
git status
git log --oneline -5
git diff --stat HEAD~1
git fetch --all
git push origin main
git branch new
git show stash@{0}
git log --grep 'reset --hard'
git log -S stash -- reset
git grep checkout
git config alias.x 'reset --hard'
git help reset
git reset --help
git --help stash
git stash -h
git stash list
git stash show -p
git stash apply
git stash create
git stash push -- clean
git stash pop stash@{1}
git stash drop 1
git reset HEAD staged
git reset -- staged
git reset --soft HEAD
git reset --soft main
git checkout
git checkout main
git checkout clean
git checkout -- clean
git checkout -- staged
git checkout other -- clean
git checkout -- new.txt
git switch main
git restore clean
git restore docs
git restore --staged staged
git clean
git clean -d
git clean -n
git clean -fdn
git clean -fdx --dry-run
git clean -f docs
git clean -fd empty
git clean -f -e '*.txt' -e '*.py'
git add f
git add src/a.py new.txt
git add src
git add -A src
git add -u f
git add -- -A
git add -n .
git add -p
git add -N .
git add "$file"
git ls-files -m | xargs git add
git commit
git commit -m x
git commit -m "undo the git stash"
git commit -m -a
git commit -ma
git commit -m "git reset --hard && git clean -fd"
git commit -m "$(cat <<'EOF'<NL>Don't run git stash<NL><NL>git reset --hard<NL>EOF<NL>)"
git commit -F - <<EOF<NL>git stash<NL>EOF
git commit -uall -m x
git commit f -m x
git commit -a --dry-run
git pull --dry-run
git merge --abort
git rebase --continue
git merge-base main other
git cherry-pick other
git revert HEAD
git rm clean
git rm --cached -f f
git bisect log
git symbolic-ref HEAD
git update-ref refs/heads/other HEAD
git worktree list
git worktree add ../new
git worktree remove ../busy
git worktree remove --force ../quiet
echo "git reset --hard"
echo git stash
echo 'a; git stash'
echo '$(git stash)'
echo "\$(git stash)"
echo git stash > script.sh
printf '%s\n' 'git clean -fd'
grep -r 'git stash' .
# git reset --hard
ls # && git stash
cat <<'EOF'<NL>$(git stash)<NL>git reset --hard<NL>EOF
python3 -c 'print("git stash")'
ssh host git reset --hard
man git stash
command -v git stash
legit stash
git-stash-helper
bash -c 'git status'
bash -n -c 'git stash'
bash script.sh git stash
never() { git reset --hard; }
false && git stash
true || git stash
exit; git stash
cd ../quiet && git reset --hard
cd ../quiet; git checkout -b new
cd ../quiet || exit 1; git clean -fd
cd absent && git reset --hard
cd absent || exit; git reset --hard
cd "$ELSEWHERE" && git reset --hard
cd "$(mktemp -d)" && git init && git add -A
cd docs && git add .
cd docs && git init && git add -A
cd / && git stash
(cd ../quiet && git stash)
git -C ../quiet reset --hard
git -C /absent stash
env -C ../quiet git add -A
git clone . copy && cd copy && git checkout other
git worktree add .trees/x && git -C .trees/x reset --hard other
cd ../quiet && git stash && git pull && git stash pop
cat > ci.yml <<'EOF'<NL>  cat <<EOF<NL>  EOF<NL>  git add -A<NL>EOF
cat > x.md <<END<NL>ENDPOINT=1<NL>git reset --hard<NL>END
git checkout other -- new.txt
git st
git co clean
git in ../quiet
git loop
"""
UNREAD = """
git reset --hard "
"""
ALIASES = {
    "nuke": "reset --hard",
    "co": "checkout",
    "st": "stash list",
    "twice": "nuke",
    "wipe": "!git add -A && git reset --hard",
    "in": '!f() { cd "$1" && git stash; }; f',
    "loop": "!git loop",
}


@pytest.fixture(scope="module")
def shared():
    box = Sandbox()
    try:
        repo = box.repo()
        for name in ("clean", "staged", "both", "deleted", "src/a.py", "docs/d"):
            box.commit(repo, name)
        box.git(repo, "branch", "other", "HEAD~1")
        box.commit(box.worktree(repo, "has-new"), "new.txt")
        for name, meaning in ALIASES.items():
            box.git(repo, "config", f"alias.{name}", meaning)
        busy, quiet = box.worktree(repo, "busy"), box.worktree(repo, "quiet")
        for tree in (repo, busy):
            write(tree / "f", "stashed\n")
            box.git(tree, "stash")
        for path in (repo / "staged", repo / "both"):
            write(path, "staged\n")
            box.git(repo, "add", path)
        for name in ("f", "both", "src/a.py", "src/new.py", "new.txt", ".env"):
            write(repo / name, "edited\n")
        (repo / "deleted").unlink()
        (repo / "empty").mkdir()
        for tree in (busy, quiet):
            write(tree / "f", "edited\n")
        for tree in (repo, busy):
            box.stand_in(tree, "codex")
        yield box, repo, box.serve()
    finally:
        box.close()


def table(action, commands):
    return [pytest.param(line, action, id=line) for line in commands.strip().split("\n")]


@pytest.mark.parametrize(
    ("command", "action"),
    [*table("deny", DENIED), *table("none", HARMLESS), *table("warn", UNREAD)],
)
def test_the_decision(shared, command, action):
    box, repo, client = shared
    before = box.git(repo, "status", "--porcelain=v2", "--branch", "--ignored")
    command = command.replace("<NL>", "\n").replace("REPO", str(repo))
    decided = client.call("hook", agent="claude", event=shell_event(command, repo))
    assert decided["action"] == action, decided["message"]
    assert box.git(repo, "status", "--porcelain=v2", "--branch", "--ignored") == before

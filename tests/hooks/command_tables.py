"""Commands for the checkout that `shared_checkout.py` builds. `<NL>` stands for a line break."""

# ruff: noqa: E501

# These are denied, and really do harm when they are run.
HARMFUL = r"""
git stash
git stash push -m wip
git stash -u
git stash save "my work"
git stash push -- f
git stash -m list
trap 'git reset --hard' EXIT
git -c clean.requireForce=false clean -d
git reset --hard
git reset --har
git reset HEAD --hard
git reset --soft HEAD~1
git reset HEAD^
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
git checkout -bhotfix
git checkout -
git checkout --detach
git switch other
git switch -c new
git switch --discard-changes main
git switch --discard main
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
git rm -f f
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
for d in ../tidy .; do git -C "$d" reset --hard; done
case a in a) git stash;; esac
undo() { git reset "$@"; }; undo --hard
cmd="git reset --hard"; $cmd
cd src && git add .
cd src && git checkout a.py
cd ../tidy && cd - && git stash
cd ../busy && git stash
cd ~/../busy; git stash
cd absent; git stash
(cd ../tidy); git stash
cd ../tidy | cat; git stash
pushd ../tidy && popd && git stash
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
command git stash
time git stash
git diff --name-only | xargs git checkout --
bash -c 'git reset --hard'
sh -euc "cd ../busy && git stash"
bash -o pipefail -lc 'git "$1"' _ stash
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
time { git stash; }
git checkout has-new -- new.txt
git restore -s has-new new.txt
git restore -shas-new new.txt
git nuke
git NUKE
git co .
git twice
git wipe
git in ../busy
git -c alias.x=stash x
git stash drop stash@{0}
git stash clear
git stash drop 1
git commit -m x
git worktree remove --force ../quiet
cd ../quiet && git reset --hard
(cd ../quiet && git stash)
git -C ../quiet reset --hard
git in ../quiet
git commit -F - <<EOF<NL>message<NL>EOF
git add mine && git commit -m x
git add mine-new && git commit -m "don't"
git commit -i -m x mine
git add src && git stash -- src/new.py
git add new.txt && git restore -SW new.txt
git reset --hard has-new
git read-tree HEAD
git mv f g
git diff f | git apply -R
git ls-files -o --exclude-standard | xargs rm
cd ../tidy && cd "$(git rev-parse --git-common-dir)/.." && git checkout .
rm f
rm -f new.txt mine
rm *.txt
rm [^a]ew.txt
rm -f {docs,src}/{x,a}.py
rm -f {mine,{x,new.txt}}
rm -f {e..g}
d=src; rm -f "$d"/{a..c}.py
rm [[:lower:]]ew.txt
rm -r src
rm -rf *
rm -rf ./s*/
unlink f
cd src && rm a.py
ls *.txt | xargs rm
echo f | xargs -I{} rm {}
find . -name '*.py' -delete
find . -name '[^b].py' -delete
find . -regex ./docs -prune -o -name '*.py' -exec rm {} +
find . \( -regex ./docs -prune \) -o -name '*.py' -exec rm {} +
find src -type f -exec rm {} +
find src -type f ! -mtime +0 -delete
find . -name src -prune -exec rm -rf {} \;
find . -name '*.txt' -o -name '*.orig' | xargs rm -f
find . -name '*.py' -print0 | xargs -0 rm
mv f g
mv src lib2
mv clean f
mv mine-new new.txt
cp clean f
cp docs/a.py src
cp -r docs/. src
install clean f
ln -sf clean f
echo x > f
: > new.txt
> f
echo x > link-to-f
cd src && cat > a.py <<'EOF'<NL>x<NL>EOF
git show HEAD:f > f
echo x | tee f
truncate -s 0 f
dd if=clean of=f
sort clean -o f
rsync -a --delete docs/ src/
rsync -aI docs/ src
rm -rf ../busy
rm -rf ../trees
rm -rf ../trees/*
rm -rf .git
rm ../trees/idle/.git
rm -rf .git/worktrees/idle
rm .git/index
mv ../trees/idle ../elsewhere
find ../trees -mindepth 1 -maxdepth 1 -exec rm -rf {} +
ls -d ../trees/* | xargs rm -rf
git worktree remove ../trees/idle
git worktree remove ../trees/*
git worktree move ../trees/idle ../elsewhere
for w in ../trees/*; do git worktree remove "$w"; done
git worktree list | awk '/idle/ {print $1}' | xargs -n1 git worktree remove
worktreectl remove --force idle
worktreectl rm --force idle
worktreectl -C ../tidy remove --id busy --force
worktreectl run busy -- git reset --hard
worktreectl switch -c --base main busy -- git reset --hard
cd ../tidy && worktreectl switch -- git reset --hard
git -C ../trees/idle merge has-new
git -C ../trees/idle merge -Xtheirs has-new
git -C ../trees/idle rebase other --onto other~1
git -C ../trees/idle pull -q . has-new
cd ../tidy && git update-ref refs/heads/main other
cd ../tidy && git update-ref -d refs/heads/idle
cd ../tidy && git checkout --ignore-other-worktrees -B main other
cd ../tidy && git switch --ignore-other-worktrees -C idle other
cd ../tidy && git branch -m idle renamed
cd ../tidy && git fetch -u . +other:tmp +other:main
cd ../tidy && git -c receive.denyCurrentBranch=ignore push --receive-pack='git -c receive.denyCurrentBranch=ignore receive-pack' . has-new:idle
cd ../copy && git reset --hard other
cp -a ../trees/idle ../again && cd ../again && git reset --hard other
git submodule update --force
git submodule foreach git reset --hard
git submodule foreach --recursive 'git checkout . && echo done'
git submodule deinit -f lib
git -C lib reset --hard
git -C lib switch -c x
git reset --hard --recurse-submodules
git restore --recurse-submodules lib
git rm -f lib
rm -rf lib
rm lib/f
git -C vendor/clone checkout .
git stash drop stash@{2}
cd ../tidy && git stash pop
cd ../tidy && git stash drop 2
rtk git stash
rtk rm f
rtk -- sh -c 'git checkout .'
git-reset --hard
git -C ../quiet checkout -- f
git -C ../quiet add -A && git -C ../quiet stash
rm ../quiet/f
rm -rf ../quiet
echo x > ../quiet/f
"""
# These are denied but not run: they need a forge, root or a newer git, or git refuses them here.
DENIED_UNRUN = r"""
wcd busy -- git reset --hard
git stash pop stash@{1}
git stash pop
git bisect start HEAD HEAD~1
git reset --keep other
git pull
git pull --rebase origin main
git merge other
git rebase other
git rebase -i HEAD~1
while read x; do git restore "$x"; done
sudo git reset --hard
sudo -u root -E env timeout 5 nice -n 3 git stash
sudo bash -c "bash -c 'git stash'"
gh pr checkout 12
git merge --edit other
git worktree remove ../busy
cd ../tidy && git checkout -B main
cd ../tidy && git branch -f main other
cd ../tidy && git branch -D idle
cd ../tidy && git branch -M idle
cd ../tidy && git fetch origin main:main
cd ../tidy && git push . HEAD:main
cd ../tidy && git rebase other idle
git worktree add -B idle ../new
cd ../copy && git commit --allow-empty -m x
git commit
git history drop HEAD
cd ../tidy && git history reword HEAD~1
cd ../tidy && git refs update refs/heads/main other
cd ../tidy && git replay --advance main other..has-new
git filter-repo --path src
gh -R a/b pr checkout 12 --detach
gh pr checkout 7 --worktree ../busy
gh pr merge 7 --squash --delete-branch
gh pr close -d
gh issue develop 7 --checkout
gh repo sync
glab mr checkout 7
npx rimraf src
curl -sSo f file:///dev/null
"""
# These pass, and really do no harm when they are run.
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
git stash -h
git stash list
git stash show -p
git stash apply
git stash create
git reflog -5
git reflog expire --all
trap 'rm -f absent' EXIT
git stash push -- clean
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
echo f | xargs git add
git add src/a.py new.txt
git add src
git add -A src
git add -u f
git add -- -A
git add -n .
git add -p
git add -N .
git add "$file"
git commit mine -m "undo the git stash"
git commit mine -m -a
git commit mine -ma
git commit mine -m "git reset --hard && git clean -fd"
git commit mine -m "$(cat <<'EOF'<NL>Don't run git stash<NL><NL>git reset --hard<NL>EOF<NL>)"
git commit mine -F - <<EOF<NL>git stash<NL>EOF
git commit mine -uall -m x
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
cd ../quiet; git checkout -b new
cd ../quiet || exit 1; git clean -fd
cd absent && git reset --hard
cd absent || exit; git reset --hard
cd "$ELSEWHERE" && git reset --hard
cd "$(mktemp -d)" && git init && git add -A
cd docs && git add .
cd docs && git init && git add -A
cd / && git stash
git -C /absent stash
env -C ../quiet git add -A
git clone . copy && cd copy && git checkout other
git worktree add .trees/x && git -C .trees/x reset --hard other
cat > ci.yml <<'EOF'<NL>  cat <<EOF<NL>  EOF<NL>  git add -A<NL>EOF
cat > x.md <<END<NL>ENDPOINT=1<NL>git reset --hard<NL>END
git checkout other -- new.txt
git st
git co clean
git restore mine
git diff -- mine | git apply -R
GIT_INDEX_FILE=../index git add -A
git checkout -- mine
git stash push -- mine
git clean -f mine-new
git clean -fdx vendor/cache
git add mine && git commit -m x -- mine
git add staged both && git commit -m x
git restore --staged staged && git add both && git commit -m x
cd own && git add . && git commit -m x .
cd own && git checkout . && git clean -f
git mv clean renamed
git mv mine renamed
git rm -r docs
rm mine mine-new
rm -r own
rm clean
rm -rf docs data vendor/cache absent
rm -f *.orig '*.txt'
rm -f [^n]ew.txt [[:upper:]]ew.txt
rm src
rm link-to-f
rm -f .git/index.lock
rm -rf "$ELSEWHERE/build"
d=$(mktemp -d); rm -rf "$d"
echo x > t; rm t
echo x > clean
echo x > mine
echo x > deleted-long-ago
echo x >> f
echo x | tee -a f
sed -i s/^/x/ f
touch f; chmod +x new.txt
cp f g
cp -n clean f
cp clean src
cp -r docs src
mv clean renamed
mv mine-new src
ln -s clean f
rm -f '{f,x}'{,y} {f\,x,y} part{1..3}
for i in {1..200}; do for j in {1..200}; do :; done; done
find . -name '*.pyc' -delete
find . -name __pycache__ -type d -exec rm -rf {} +
find . -path ./src -prune -o -name '*.py' -print | xargs rm -f
find . -maxdepth 1 -name '*.py' -delete
find src -type d -empty -delete
find . -name '*.txt' -mtime +7 -delete
find . -name '*.txt' -mtime +0 -delete
find . -name '*.txt' -size +1M -delete
rsync -a src/ ../backup/
rsync -an --delete docs/ src/
rsync -a --delete --exclude '*.py' docs/ src/
rm -rf ../tidy ../copy
git worktree remove ../tidy
git worktree remove ../quiet
d=$(mktemp -d); git worktree add -d "$d" && git worktree remove --force "$d"
worktreectl remove --force tidy
worktreectl run busy -- git status
worktreectl switch tidy -- git reset --hard
git branch -D other
git branch -f other HEAD
git fetch . main:other
git push . main:other
git checkout -B main
cd ../tidy && git reset --hard other
cd ../tidy && git checkout -B other
cd ../tidy && echo x > f && git stash && git stash pop
cd ../copy && git status && git log
git submodule update --init
git submodule foreach git status
git -C lib add f
git -C ../quiet commit -am x
echo x >> ../quiet/f
rtk git status
rtk echo git stash
"""
# These pass but are not run: they need another machine, a manual, a newer git or the
# coworkers themselves, or never end, or stage by names that only running them reveals.
PASSED_UNRUN = r"""
wcd tidy -- git reset --hard
wcd -c fresh && git reset --hard
worktreectl remove idle
worktreectl rm idle
worktreectl land
worktreectl land busy idle --squash --push
worktreectl sync --all
worktreectl undo @12
git ls-files -m | xargs git add
git loop
git help reset
git reset --help
git --help stash
ssh host git reset --hard
man git stash
gh pr checkout 7 --worktree ../x
gh pr merge 7 --squash
gh pr merge other --delete-branch
gh pr merge 7 -d -R a/b
gh issue develop 7
gh repo sync a/b
glab mr view 7
docker exec app git reset --hard
docker rm -f f
npm rm f
aws s3 rm --recursive src
git history drop HEAD --dry-run
cd ../tidy && git history reword HEAD --update-refs=head
cd ../has-new && git history drop HEAD
"""
# These cannot be read, so they bring a warning.
UNREAD = r"""
git reset --hard "
"""

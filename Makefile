PYTHON ?= python3
REPO ?= .
# More than the cores, since some tests wait for the daemon's timers.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 2)
BIN := .venv/bin
READY := .venv/.ready
NEWEST_PYTHON := 3.15
OLDEST_PYTHON := 3.11
# $(call tests,FOLDER,NAMES) gives those test files of one folder.
tests = $(patsubst %,tests/$(1)/test_%.py,$(2))
# `make test` runs the main tests of every feature, and must stay under six minutes on two cores.
MAIN_TESTS := tests/api tests/base tests/git tests/store tests/system tests/watch \
	$(wildcard tests/test_*.py) $(call tests,agents,claims presence recognition) \
	$(call tests,cli,help listing names status) $(call tests,compatibility,interface) \
	$(call tests,client,native_client private_modules shim typed_client) \
	$(call tests,dashboard,preview table) $(call tests,forge,names) \
	$(call tests,hooks,footprint formats guard judge own_files) \
	$(call tests,install,doctor settings_text) $(call tests,landing,check land undo_sync) \
	$(call tests,lifecycle,branches cleanup create nothing_is_lost refusals) \
	$(call tests,ports,port_config) $(call tests,provision,assets provision) \
	$(call tests,rescue,rescue) $(call tests,rewind,rewind) \
	$(call tests,server,daemon discover protocol) $(call tests,status,attention diff listing precheck) \
	$(call tests,switch,switch) $(call tests,tracking,freshness invisibility) \
	$(call tests,trust,approving) $(call tests,verdict,verdict)
# Quick tests that between them use every dependency, and every kind of command. The tests of
# compatibility are not among them: they run the released commit, which needs an older Python.
FAST_TESTS := tests/base tests/git tests/store tests/watch tests/test_tour.py \
	$(call tests,system,clock_steps departed_peers implementations open_files) \
	$(call tests,agents,presence) $(call tests,cli,first_command help start_up status) \
	$(call tests,client,private_modules shim typed_client) $(call tests,dashboard,preview table) \
	$(call tests,hooks,bounds judge) $(call tests,install,doctor settings_text) \
	$(call tests,lifecycle,undo) $(call tests,provision,config) $(call tests,rescue,snapshots) \
	$(call tests,server,daemon discover protocol subscribe wire) $(call tests,status,precheck) \
	$(call tests,tracking,invisibility) $(call tests,verdict,verdict)
# The black-box tests of what depends most on the cache or on the system's processes.
PORTABLE_TESTS ?= tests/api tests/spelling tests/system tests/watch tests/test_tour.py \
	$(call tests,agents,claims presence recognition states) \
	$(call tests,cli,first_command listing status statusline) \
	$(call tests,client,native_client sandbox shim typed_client) \
	$(call tests,hooks,conflict_notices guard own_files sessions) \
	$(call tests,install,doctor self_test) $(call tests,landing,after_landing check land) \
	$(call tests,lifecycle,claude_locks cleanup held_files nothing_is_lost occupants undo) \
	$(call tests,rescue,background mid_wipe moved_work snapshots) $(call tests,rewind,rewind turns) \
	$(call tests,server,caller_context daemon subscribe survival) \
	$(call tests,status,attention listing ports precheck wait whereabouts) \
	$(call tests,store,deleted_repository registry) $(call tests,switch,switch) \
	$(call tests,tracking,cost freshness fsmonitor index_changes invisibility partial_status) \
	$(call tests,verdict,leaks verdict)
# The real agents that `make test-agents` runs, from their makers' npm packages.
CLAUDE := @anthropic-ai/claude-code@2.1.358
CODEX := @openai/codex@0.177.3
GEMINI := @google/gemini-cli@0.72.0
COPILOT := @github/copilot@1.0.102
AGENT_PACKAGES := $(CLAUDE) $(CODEX) $(GEMINI) $(COPILOT)
AGENTS := .venv/agents
# Through the environment, so that no character in the path is special to the shell.
export REPO

.PHONY: run test test-rest test-all test-portable test-portable-all \
	test-ignore-case test-ignore-case-all test-agents test-newest test-lowest soak test-tools docs readme lint bench bench-compare lock clean

# precheck's exit status 15 is an answer (the branch has diverged), not a failure.
run: $(READY)
	@$(BIN)/worktreectl daemon start
	@printf '\n$$ worktreectl list\n'; $(BIN)/worktreectl -C "$$REPO" list
	@printf '\n$$ worktreectl precheck\n'; $(BIN)/worktreectl -C "$$REPO" precheck || test $$? = 15
	@printf '\n$$ worktreectl verdict\n'; $(BIN)/worktreectl -C "$$REPO" verdict --format summary

test: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(MAIN_TESTS) $(ARGS)

test-rest: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(addprefix --ignore=,$(MAIN_TESTS)) $(ARGS)

test-all: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

# The code that runs on a Mac: the portable implementations, and the cache on git's fsmonitor daemon.
test-portable-all: PORTABLE_TESTS = tests
test-portable test-portable-all: $(READY)
	TEST_SYSTEM=portable WORKTREED_SYSTEM=portable PATH="$(CURDIR)/.venv/git/bin:$$PATH" \
		$(BIN)/pytest -n $(WORKERS) --dist worksteal $(PORTABLE_TESTS) $(ARGS)

# With the repositories on exFAT, which ignores case. It needs root.
IGNORE_CASE_TESTS ?= $(call tests,lifecycle,branches carry create undo) \
	tests/rescue/test_rescue.py tests/landing/test_land.py tests/hooks/test_guard.py
test-ignore-case-all: IGNORE_CASE_TESTS = tests/lifecycle tests/rescue tests/landing tests/hooks
test-ignore-case test-ignore-case-all: $(READY)
	TEST_DISK=ignore-case $(BIN)/pytest -n $(WORKERS) --dist worksteal $(IGNORE_CASE_TESTS) $(ARGS)

# CI=true makes a skipped test fail.
test-agents: $(READY) $(AGENTS)/.ready
	CI=true $(BIN)/pytest -n $(WORKERS) --dist worksteal tests/real_agents $(ARGS)

# The fast tests on the newest Python, and on the oldest with the lowest versions that we allow.
# The second is installed with no C compiler, so its tests run through the Python client.
test-lowest: FAST_TESTS += $(call tests,hooks,commands formats) $(call tests,switch,switch) \
	$(call tests,trust,wcd_question)
test-newest test-lowest: test-%: .venv/%/.ready
	.venv/$*/bin/pytest -n $(WORKERS) --dist worksteal $(FAST_TESTS) $(ARGS)

soak: $(READY)
	$(BIN)/pytest -m soak -s $(ARGS)

# The package managers and npm libraries that Debian lacks. Without them, their tests skip.
test-tools: $(READY)
	npm install --silent --no-audit --prefix .venv/node pnpm@10 yarn@1 husky@9.1.7 vscode-jsonrpc@8 \
		@open-rpc/meta-schema@1 dotenv-flow@4.1.0 \
		@oven/bun-linux-$$(uname -m | sed s/x86_64/x64-baseline/)
	ln -sf ../node/node_modules/.bin/pnpm ../node/node_modules/.bin/yarn ../node/node_modules/.bin/husky $(BIN)
	ln -sfr .venv/node/node_modules/@oven/*/bin/bun $(BIN)
	$(PYTHON) -m venv .venv/poetry
	.venv/poetry/bin/python -m pip install --quiet 'poetry>=2,<3'
	ln -sf ../poetry/bin/poetry $(BIN)
	test -x .venv/compose/bin/docker-compose \
		|| micromamba create --quiet --yes --prefix $(CURDIR)/.venv/compose --channel conda-forge docker-compose=5.5.1
	ln -sf ../compose/bin/docker-compose $(BIN)
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/forges --channel conda-forge \
		gh=2.102.0 glab=1.91.0
	test -x .venv/git/bin/git || micromamba create --quiet --yes --prefix $(CURDIR)/.venv/git \
		--channel conda-forge git=2.56.0 actionlint=1.7.12

docs: $(READY)
	UPDATE_DOCS=1 $(BIN)/pytest -q -k has_not_drifted

# Draws the README's table and picture from a real run. It needs tmux.
readme: $(READY)
	$(BIN)/python -m tools.draw_readme

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/check_deletions.py
	$(BIN)/python tools/check_system.py

bench: $(READY)
	$(BIN)/python -m bench $(ARGS)

bench-compare: $(READY)
	$(BIN)/python -m bench.compare $(ARGS)

lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
		--no-annotate pyproject.toml -o requirements-dev.lock

clean:
	rm -rf .venv dist

$(READY): pyproject.toml requirements-dev.lock client/bin/worktreectl client/hatch_build.py \
		$(wildcard client/native/*)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.lock
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

# The stamp lists the versions that are installed, so a change to one installs them again.
ifneq ($(shell cat $(AGENTS)/.ready 2>/dev/null),$(AGENT_PACKAGES))
.PHONY: $(AGENTS)/.ready
endif
INSTALL_AGENT := PATH="$(CURDIR)/$(AGENTS)/node/bin:$$PATH" \
	npm install --global --loglevel=error --no-audit --no-fund --prefix

# Gemini CLI needs node 20, and Debian 12 has node 18.
$(AGENTS)/.ready: | $(READY)
	test -x $(AGENTS)/node/bin/node \
		|| node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' \
		|| micromamba create --quiet --yes --prefix $(CURDIR)/$(AGENTS)/node --channel conda-forge nodejs=22
	$(INSTALL_AGENT) $(AGENTS)/claude $(CLAUDE)
	$(INSTALL_AGENT) $(AGENTS)/codex $(CODEX)
	$(INSTALL_AGENT) $(AGENTS)/gemini $(GEMINI)
	$(INSTALL_AGENT) $(AGENTS)/copilot $(COPILOT)
	@echo $(AGENT_PACKAGES) > $@

.venv/python-%/bin/python:
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/python-$* --channel conda-forge python=$*

# Makes the environment .venv/NAME from a Python and a list of requirements. The npm libraries of
# `make test-tools` are shared. The third argument sets variables for the build.
define make_environment
	$(1) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $(2)
	$(3) $(@D)/bin/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	ln -s ../node $(@D)/node
	@touch $@
endef

.venv/newest/.ready: $(READY) | .venv/python-$(NEWEST_PYTHON)/bin/python
	$(call make_environment,$|,requirements-dev.lock)

# The first run of uv pins the product's own dependencies, and the second adds the test tools.
.venv/lowest/.ready: $(READY) | .venv/python-$(OLDEST_PYTHON)/bin/python
	$(BIN)/uv pip compile --quiet --python $| --resolution lowest-direct --no-deps pyproject.toml \
		> .venv/lowest-versions.txt
	$(BIN)/uv pip compile --quiet --python $| --constraints .venv/lowest-versions.txt --extra dev \
		pyproject.toml > .venv/lowest-requirements.txt
	$(call make_environment,$|,.venv/lowest-requirements.txt,CC=false)

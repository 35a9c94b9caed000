PYTHON ?= python3
REPO ?= .
# More than the cores, since some tests wait for the daemon's timers.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 2)
BIN := .venv/bin
READY := .venv/.ready
# Through the environment, so that no character in the path is special to the shell.
export REPO

.PHONY: run test soak test-tools docs lint bench lock clean

# precheck's exit status 15 is an answer (the branch has diverged), not a failure.
run: $(READY)
	@$(BIN)/worktreectl daemon start
	@printf '\n$$ worktreectl list\n'; $(BIN)/worktreectl -C "$$REPO" list
	@printf '\n$$ worktreectl precheck\n'; $(BIN)/worktreectl -C "$$REPO" precheck || test $$? = 15
	@printf '\n$$ worktreectl verdict\n'; $(BIN)/worktreectl -C "$$REPO" verdict --format summary

test: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

soak: $(READY)
	$(BIN)/pytest -m soak -s $(ARGS)

# The package managers and npm libraries that Debian lacks. Without them, their tests skip.
test-tools: $(READY)
	npm install --silent --no-audit --prefix .venv/node pnpm@10 yarn@1 vscode-jsonrpc@8 \
		@open-rpc/meta-schema@1 @oven/bun-linux-$$(uname -m | sed s/x86_64/x64-baseline/)
	ln -sf ../node/node_modules/.bin/pnpm ../node/node_modules/.bin/yarn $(BIN)
	ln -sfr .venv/node/node_modules/@oven/*/bin/bun $(BIN)
	$(PYTHON) -m venv .venv/poetry
	.venv/poetry/bin/python -m pip install --quiet 'poetry>=2,<3'
	ln -sf ../poetry/bin/poetry $(BIN)

docs: $(READY)
	UPDATE_DOCS=1 $(BIN)/pytest -q -k has_not_drifted

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m bench $(ARGS)

lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
		--no-annotate pyproject.toml -o requirements-dev.lock

clean:
	rm -rf .venv dist

$(READY): pyproject.toml requirements-dev.lock client/bin/worktreectl
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.lock
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

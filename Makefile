PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
FUZZ_SECONDS ?= 60

.PHONY: demo dev test test-slow test-engines test-lowest lint generated bench fuzz

# Install, ingest the example results into registry.db, and report on them.
demo: .venv/installed
	$(BIN)/registry ingest examples/results
	$(BIN)/registry report

dev: .venv/installed-dev

# The tests start the command many times, so its bytecode should be kept. The cores are all busy
# with tests, so numpy gets no threads of its own.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4

test: dev
	@echo "Left to make test-slow: PostgreSQL, other servers, the browser, killed processes, long random tests, the manual's commands and real data."
	$(PYTEST) -m 'not slow and not engines'

test-slow: dev
	$(PYTEST) -m 'slow and not engines'

# Reads the exports with Spark, which needs Java 17, and with DuckDB 1.0. Wraps real trainings.
test-engines: dev | .venv-torch
	$(BIN)/python $(PIP) --group engines
	$(BIN)/python $(PIP) --upgrade --no-warn-conflicts --target .tools/duckdb-1.0 duckdb==1.0.0
	$(BIN)/pytest -q -m engines

# The tests that lean most on our dependencies, with the lowest versions that pyproject.toml allows.
# Left out: those that need other packages, and `alembic check`, which needs SQLAlchemy 2.1.
test-lowest: dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-lowest --resolution lowest-direct \
		--editable '.[plot]' --group lowest
	$(subst $(BIN),.venv-lowest/bin,$(PYTEST)) -k 'not (data_frames or schemathesis or object_store or up_check)' \
		tests/store tests/query tests/test_cli.py tests/test_terminal.py tests/web/test_http.py \
		tests/export/test_export.py tests/backend/test_remote.py tests/lineage/test_proofs.py \
		$(addprefix tests/formats/test_,documents.py events.py gguf.py tables.py)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	if command -v biome >/dev/null; then cd registry/web && biome check --error-on-warnings; \
	else echo "Skipped the page's JavaScript: Biome is not installed."; fi

# Rewrites what comes from the code: the empty SQLite schema, and parts of the manual.
generated: dev
	$(BIN)/python -m tests.store.empty_schema
	$(BIN)/python docs/generate.py

# All benchmarks, or some: make bench ONLY="points export"
bench: dev | .venv-bench .venv-bench-mlmd
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m benchmarks $(ONLY)

fuzz: dev
	$(BIN)/python $(PIP) --group fuzz
	mkdir -p .tools && $(BIN)/pytest -q tests/ingestors -k 'not postgresql' --basetemp .tools/seeds
	for reader in text events models wandb layouts questions; do \
		FUZZ_SEEDS=.tools/seeds $(BIN)/python -m tests.fuzz.fuzz_$$reader -max_total_time=$(FUZZ_SECONDS) || exit 1; \
	done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) 'pip>=25.1'
	$(BIN)/python $(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python $(PIP) --editable '.[dev]'
	touch $@

.venv-bench .venv-bench-mlmd .venv-torch: .venv-%:
	$(PYTHON) -m venv $@
	$@/bin/python $(PIP) 'pip>=25.1' && $@/bin/python $(PIP) --group $* || { rm -rf $@; exit 1; }

# docs/development.md describes these targets.

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE ?= training-operator:$(VERSION)
ARCHIVE ?= dist/training-operator.tar
TARGET := $(shell uname -m)-unknown-linux-gnu
STATIC := target/$(TARGET)/release/training-operator
OLDEST_KUBERNETES := 1.30
UNIT_TESTS := cargo test --workspace --locked && e2e/run pytest --quiet crates/supervisor/python/tests
PYTEST := e2e/run pytest e2e/tests $(PYTEST_FLAGS)
tool = "$$(e2e/run python -m harness tool $(1))"

.PHONY: help demo test test-guards test-full shards build static image lint audit generate simulate bench bench-recovery bench-jobset bench-steps bench-supervisors bench-ui

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: build ## Train PyTorch on two real nodes, kill a rank, and offer the web page (needs root)
	@e2e/run python e2e/demo.py

test: build ## Run the unit tests and the quick end-to-end tests
	$(UNIT_TESTS)
	$(PYTEST) -m 'not full'

test-guards: build ## Run the slow tests that guard most
	$(PYTEST) -m guard

# A shard of e2e/shards.toml, or the quick tests on the oldest Kubernetes.
test-full: export OPERATOR_BINARY ?= $(STATIC)
test-full: $(if $(OPERATOR_BINARY),,static) ## Run the slow tests on the static binary; SHARD picks a part
	@failed=; for shard in $(or $(SHARD),$$($(MAKE) --silent shards)); do \
	  if [ $$shard = oldest-kubernetes ]; then E2E_KUBERNETES=$(OLDEST_KUBERNETES) $(PYTEST) -m 'not full'; \
	  else $(PYTEST) --shard $$shard; fi || failed="$$failed $$shard"; \
	done; [ -z "$$failed" ] || { echo "These shards failed:$$failed"; exit 1; }

shards: ## List the parts of test-full
	@sed -n 's/^\([a-z-]*\) = .*/\1/p' e2e/shards.toml; echo oldest-kubernetes

# With the tests' features, so that building and testing share their compiled dependencies.
build: ## Build the debug binary
	cargo build --workspace --all-targets --locked

# With an explicit target the flag spares procedural macros, which cannot be static.
static: ## Build the static release binary
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target $(TARGET) --bin training-operator

image: static ## Write the image to dist/, without Docker
	mkdir -p $(dir $(ARCHIVE))
	e2e/run python -m harness image $(STATIC) $(IMAGE) $(ARCHIVE)

lint: ## Check formatting, types and lints in every language, and the dependencies
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(call tool,cargo-deny) --locked check licenses bans sources
	e2e/run ruff format --check
	e2e/run ruff check
	e2e/run mypy --config-file e2e/pyproject.toml e2e crates/supervisor/python python
	PATH="$$(dirname $(call tool,node)):$$PATH" crates/cli/page/check
	git grep -lE '^#!.*\b(ba)?sh$$' -- ':!*.rs' ':!*.py' ':!*.md' ':!*.snap' | xargs $(call tool,shellcheck)
	$(call tool,actionlint) -shellcheck $(call tool,shellcheck)

audit: ## Check the dependencies against security advisories (needs GitHub)
	$(call tool,cargo-deny) --locked check advisories

generate: ## Rewrite the generated CRDs and reference pages
	UPDATE=1 cargo test --workspace --locked
	UPDATE=1 e2e/run pytest e2e/tests/test_manifests.py -k reference_is_current

simulate: ## Run the failure simulator on a million seeds
	SIMULATOR_SEEDS=1000000 cargo test --release --locked -p training-plan --test simulator

bench: static ## Measure speed and memory; BENCH_FLAGS are passed on
	OPERATOR_BINARY=$(STATIC) e2e/run python -m bench $(BENCH_FLAGS)

bench-recovery: static ## Measure what faults cost real training (needs root)
	OPERATOR_BINARY=$(STATIC) e2e/run python e2e/recovery_bench.py $(BENCH_FLAGS)

bench-jobset: static ## Measure JobSets beside JobSet's own controller (needs root)
	OPERATOR_BINARY=$(STATIC) e2e/run python e2e/job_set_bench.py $(BENCH_FLAGS)

bench-steps: static ## Measure what the step clock adds to a step
	OPERATOR_BINARY=$(STATIC) e2e/run python e2e/steps_bench.py $(BENCH_FLAGS)

bench-supervisors: static ## Measure a restart in place of 5,000 pods
	OPERATOR_BINARY=$(STATIC) e2e/run python e2e/supervisors_bench.py $(BENCH_FLAGS)

bench-ui: static ## Measure the web page with 2,000 jobs and a job of 5,000 ranks
	OPERATOR_BINARY=$(STATIC) e2e/run python e2e/ui_bench.py $(BENCH_FLAGS)

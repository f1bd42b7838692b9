# `make help` lists the targets. All but images-from-source need Debian or Ubuntu with Rust.

HOST = $(shell rustc -vV | sed -n 's/^host: //p')
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
BIN = $(or $(CARGO_TARGET_DIR),target)/$(HOST)/release

# Binaries are static. --target keeps RUSTFLAGS away from proc macros, which cannot be static. Every command
# names the whole workspace, so that dependencies get the same features and are compiled once for each profile.
cargo_dev = RUSTFLAGS="-C target-feature=+crt-static" cargo $(1) --workspace --target $(HOST)
# Integration tests, benchmarks and images share one release build.
cargo = $(call cargo_dev,$(1)) --release
# Most integration tests wait for a server or a timeout, so one thread for each core would leave cores idle.
TEST_THREADS ?= $(shell echo $$((2 * $$(nproc))))

PACKAGES := binutils build-essential busybox-static ca-certificates libssl-dev pkg-config python3-venv shellcheck time
SERVERS := $(filter-out build rootfs,$(basename $(notdir $(wildcard docker/servers/*.sh))))
# These servers need conda-forge. Without micromamba their tests say that they did not run.
SERVERS := $(if $(shell command -v micromamba),$(SERVERS),$(filter-out bigquery kafka mysql,$(SERVERS)))
# This one needs a Debian mirror among the host's apt sources.
SERVERS := $(if $(shell grep -sx ID=debian /etc/os-release),$(SERVERS),$(filter-out timescale,$(SERVERS)))
PYTHON_TOOLS := integration_tests/python
VENV := target/python
# These tools pin versions that clash, so each has an environment of its own.
VENVS := bigquery dbt faker meltano target-jsonl target-postgres
PEERS := peer-dlt peer-meltano peer-pipelinewise
PREFIX ?= $(or $(CARGO_HOME),$(HOME)/.cargo)

# An image holds the binary of its own name, which is its entrypoint, and those in NAME_EXTRAS.
CONNECTORS := $(notdir $(wildcard connectors/source-*))
IMAGES := $(CONNECTORS) tidemark
tidemark_EXTRAS := $(CONNECTORS)
binaries = $(addprefix $(BIN)/,$(1) $($(1)_EXTRAS))

.PHONY: help setup packages python $(VENVS:%=python-%) $(PEERS:%=python-%) servers build install unit test \
	lint format demo bench bench-peers torture differential specs dist images push-images push-manifests \
	images-from-source lock-python

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-20s%s\n", $$1, $$2 }' Makefile

setup: packages python $(VENVS:%=python-%) servers ## Install system packages, Python tools and test servers

packages:
	@docker/install-packages.sh $(PACKAGES)

python: packages
	@$(PYTHON_TOOLS)/install.sh $(VENV) $(PYTHON_TOOLS)/requirements.txt

$(VENVS:%=python-%) $(PEERS:%=python-%): python-%: packages
	@$(PYTHON_TOOLS)/install.sh $(VENV)-$* $(PYTHON_TOOLS)/$*/requirements.txt

servers: packages
	@for server in $(SERVERS); do docker/servers/build.sh $$server >/dev/null || exit; done

build: packages ## Build static binaries
	$(call cargo,build)

install: build ## Copy the runner and the connectors to PREFIX/bin; the default is Cargo's ~/.cargo
	install -D --strip --target-directory "$(PREFIX)/bin" $(call binaries,tidemark)

# --lib and --bins ignore `test = false`, so the crate of the integration tests must be excluded by name.
unit: packages ## Run the in-memory tests and the fuzzers, with overflow checks; TESTS=word picks tests by name
	$(call cargo_dev,test) --exclude integration-tests --lib --bins --no-fail-fast $(TESTS)

# Setup mostly waits for downloads, so it runs in the background while the code compiles.
test: python ## Run the linters and all tests; TESTS=word picks tests by name, and skips the linters
	@$(MAKE) --no-print-directory setup & setup=$$!; \
		$(MAKE) --no-print-directory $(if $(TESTS),,lint) unit build; status=$$?; \
		wait $$setup && exit $$status
	RUST_TEST_THREADS=$(TEST_THREADS) $(call cargo,test) --test it $(TESTS)
	$(if $(TESTS),,$(call cargo,test) --doc)

lint: python ## Run rustfmt, ShellCheck, Ruff, mypy and Clippy
	cargo fmt --all --check
	shellcheck .ci/run deploy/*.sh docker/*.sh docker/servers/*.sh $(PYTHON_TOOLS)/*.sh integration_tests/src/fakes/*.sh
	$(VENV)/bin/ruff format --check --no-cache $(PYTHON_TOOLS)
	$(VENV)/bin/ruff check --no-cache $(PYTHON_TOOLS)
	$(VENV)/bin/mypy --config-file $(PYTHON_TOOLS)/pyproject.toml --cache-dir target/mypy $(PYTHON_TOOLS)
	$(call cargo,clippy) --all-targets -- --deny warnings

format: python ## Format the Rust and Python code
	cargo fmt --all
	$(VENV)/bin/ruff format --no-cache $(PYTHON_TOOLS)

demo: build ## Sync a throwaway Postgres, change rows and a table, and sync only the changes
	@$(BIN)/demo

bench: build ## Time the connectors against baselines; see docs/internals/benchmarks.md
	@$(BIN)/bench $(CASES)

bench-peers: build $(PEERS:%=python-%) ## Run source-postgres beside Meltano's tap, pipelinewise and dlt
	@$(BIN)/bench --peers

torture: build ## Sync under writes, kills and server faults; takes SERVER=postgres (or postgres-compare, mysql-cdc, ...), SINKS=1, KILLS=1000 and SEED
	@$(BIN)/torture

differential: build ## Compare copies with tables after random DML, DDL and kills; takes SERVER, MODE, SEED and ROUNDS=20
	@$(BIN)/differential

specs: build ## Rewrite the checked-in copies of the specs and the help
	REWRITE_SPECS=1 $(call cargo,test) --test it equals_its_checked_in_copy

dist: build ## Pack the static binaries, completions and checksums into target/dist
	@deploy/dist.sh $(VERSION) $(BIN) target/dist

images: $(IMAGES:%=image-%) ## Build every image, tagged latest and with the version

image-%: build
	docker/build-image.sh $(VERSION) $(call binaries,$*)

# For the release workflow: each architecture pushes its own tag to REGISTRY, and one last job joins them.
push-images: images
	for image in $(IMAGES); do \
		tag=$(REGISTRY)/$$image:$(VERSION)-$(ARCH); \
		docker tag $$image:$(VERSION) $$tag && docker push $$tag || exit; \
	done

push-manifests:
	for image in $(IMAGES:%=$(REGISTRY)/%); do \
		docker buildx imagetools create --tag $$image:$(VERSION) --tag $$image:latest \
			$$image:$(VERSION)-amd64 $$image:$(VERSION)-arm64 || exit; \
	done

# On Apple silicon, set DOCKER_DEFAULT_PLATFORM=linux/amd64 to build for an x86-64 cluster.
images-from-source: $(IMAGES:%=from-source-%) ## The same, compiled in a container (for macOS)

from-source-%:
	docker build --file docker/Dockerfile --target from-source --build-arg NAME=$* \
		--build-arg VERSION=$(VERSION) --tag $*:latest --tag $*:$(VERSION) .

# For the Dockerfile's builder stage.
files-%: build
	docker/image-files.sh target/images/$* $(call binaries,$*)

lock-python: python ## Pin the Python tools again after an edit of requirements.in
	for folder in $(PYTHON_TOOLS) $(addprefix $(PYTHON_TOOLS)/,$(VENVS) $(PEERS)); do \
		$(VENV)/bin/uv pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate \
			$$folder/requirements.in --output-file $$folder/requirements.txt || exit; \
	done

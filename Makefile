# Needs Python 3.11 or later, make, and Java 17 or later. All that it installs goes into .venv.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
INSTALLED := .venv/installed
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check install --no-deps
UV := $(BIN)/uv --quiet pip install --python $(BIN)/python --no-deps
LOCKED := --require-hashes -r requirements.lock
# Without cached bytecode, every process would spend seconds compiling ccxt.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test bench lint lint-deploy lock install

demo: $(INSTALLED)
	@$(BIN)/onceward demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

quick: $(INSTALLED)
	$(BIN)/pytest --quiet --numprocesses 2 tests/schemas tests/services/book tests/services/journal tests/docs \
		tests/infra/test_config.py tests/simulation/incidents/test_stop_first.py $(ARGS)

bench: $(INSTALLED)
	@$(BIN)/python -m tests.bench.speed $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs hadolint, Docker Compose and Helm 3.17 or later, but no container engine and no cluster.
COMPOSE ?= $(if $(shell command -v docker-compose),docker-compose,docker compose)
lint-deploy:
	hadolint infra/Dockerfile
	ONCEWARD_TOKEN=unused $(COMPOSE) --file infra/compose.yaml config --quiet
	helm lint --strict infra/helm/onceward
	helm template onceward infra/helm/onceward >/dev/null

# Keeps the versions that still fit. `make lock ARGS=--upgrade` takes the newest.
lock: | $(BIN)/uv
	$(BIN)/uv --quiet pip compile pyproject.toml --extra dev --universal --python-version 3.11 --generate-hashes \
		--custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

install: $(INSTALLED)

$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo "onceward needs Python 3.11 or later. Name one: make PYTHON=..." >&2; exit 1; }
	@echo "Creating .venv."
	@$(PYTHON) -m venv .venv
	@awk '/^[a-z]/ { wanted = /^uv==/ } wanted' requirements.lock > .venv/uv.lock
	@$(PIP) --require-hashes -r .venv/uv.lock

# uv is many times quicker than pip, but does not read pip's settings, such as a company's mirror.
# The imports compile what the services load, once, instead of in each of them.
$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/uv
	@echo "Installing the locked dependencies."
	@$(UV) $(LOCKED) || $(PIP) $(LOCKED)
	@$(UV) --no-build-isolation --editable .
	@$(BIN)/python -c "import ccxt.async_support" & \
		$(BIN)/python -c "import onceward_streams.service, onceward_services.cli.demo, onceward_services.cli.paper" && wait
	@touch $@

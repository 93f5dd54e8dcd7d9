# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
BENCH_VENV ?= .venv-bench
OLDEST_VENV ?= .venv-oldest

.PHONY: demo dashboard test other-kernel examples outputs lint docs bench oldest release

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

dashboard: $(VENV)/.dashboard
	mkdir -p build && rm -f build/dashboard.db*
	$(BIN)/python examples/dashboard.py sqlite:///build/dashboard.db
	$(BIN)/bayesarms dashboard sqlite:///build/dashboard.db $(if $(PORT),--port $(PORT))

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto

# OpenBLAS picks a kernel for the processor, and each rounds differently. These tests of ties and
# probabilities run again under the oldest kernel, which every processor of its kind supports.
other-kernel: $(VENV)/.test
	OPENBLAS_CORETYPE=$(if $(filter x86_64,$(shell uname -m)),Nehalem,ARMV8) \
		$(BIN)/python -m pytest -n auto tests/policies tests/agents/test_decisions.py

examples: $(VENV)/.test
	$(BIN)/python -m pytest -n auto -m manual

# Rewrite the outputs that the manual shows. ONLY names pages, as in ONLY="README tutorial".
outputs: $(VENV)/.test
	$(BIN)/python -m tests.test_manual $(ONLY)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/python -m zensical build --clean --strict

# DATA is a folder of public data sets; docs/benchmarks.md says where to get them.
bench: $(BENCH_VENV)/.bench
	$(BENCH_VENV)/bin/python -m benchmarks $(if $(DATA),--data "$(DATA)") $(ONLY)

oldest: $(OLDEST_VENV)/.oldest
	$(OLDEST_VENV)/bin/python -m pytest -n auto

release: $(VENV)/.test
	PYTHON="$(PYTHON)" tools/check-install
	$(BIN)/python tools/check-old-manual

$(VENV)/.base $(BENCH_VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet --editable ".[plot]"
	touch $@

$(VENV)/.dashboard: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[dashboard]"
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[plot,postgres,dashboard]" --group test
	touch $@

$(VENV)/.lint $(VENV)/.docs: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(BENCH_VENV)/.bench: $(BENCH_VENV)/.base
	$(@D)/bin/python -m pip install --quiet --editable ".[plot,postgres,dashboard]" --group bench
	touch $@

# Each lower bound among the dependencies and extras of pyproject.toml becomes an exact version.
# The newest pandas, polars and dateutil do not work with those, so they are held back too.
$(OLDEST_VENV)/.oldest: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet --editable ".[plot,postgres,dashboard]" --group test \
		"pandas<3" "polars<2" "python-dateutil<3" \
		$$(sed -n '/^dependencies/,/^.dependency-groups/p' $< | grep -o '[^"]*>=[^"]*' | sed 's/>=/==/')
	touch $@

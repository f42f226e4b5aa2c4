DATA ?= demo
RUN ?= runs/$(shell date +%Y%m%d-%H%M%S)
BIN := .venv/bin
# Any Python runs install.py, which picks the interpreter unless PYTHON names one. It is looked up outside the
# clone, where pyenv's python3 works even if the version in .python-version is not installed.
FIND_PYTHON = cd / && python3 -c 'import sys; print(sys.executable)' || command -v python3.14 || echo python3
INSTALL = "$(or $(PYTHON),$(shell ($(FIND_PYTHON)) 2>/dev/null))" install.py $(if $(PYTHON),--python "$(PYTHON)")

PARALLEL ?= --numprocesses 2 --dist loadgroup
BOUNDS ?= .venv/bounds
UV := $(BOUNDS)/tools/bin/uv

.PHONY: run test test-bounds lint bench lock

run: .venv/.base  ## Train on DATA, with further OPTIONS, and save to RUN
	$(BIN)/textjury train "$(DATA)" -o "$(RUN)" $(OPTIONS)

test: .venv/.dev
	$(BIN)/python -m pytest -q $(PARALLEL)

# The lowest and the highest versions that pyproject.toml admits. transformers and Ray narrow the range of
# several libraries, tokenizers among them, so the "light" environments do without them.
test-bounds:  ## The tests, or those in TESTS, in four environments
	$(MAKE) --keep-going $(foreach end,lowest highest,bounds-$(end)-light bounds-$(end)-full)

bounds-lowest-%: RESOLUTION = lowest-direct
bounds-highest-%: RESOLUTION = highest
bounds-%-full: EXTRAS = --extra examples --extra ray
bounds-%-light: TESTS ?= tests/data tests/export tests/serve tests/text $(addprefix tests/test_,\
	cli.py fetching.py output_files.py output_folders.py store.py)

bounds-%: $(UV)
	$(UV) venv --quiet --allow-existing --python $(BOUNDS)/tools $(BOUNDS)/$*
	$(UV) pip compile --quiet --python $(BOUNDS)/$* --resolution $(RESOLUTION) --only-binary :all: \
		--extra onnx --extra serve --extra torch $(EXTRAS) pyproject.toml > $(BOUNDS)/$*.txt
	$(UV) pip install --quiet --python $(BOUNDS)/$* --requirement $(BOUNDS)/$*.txt --editable ".[test]"
	$(BOUNDS)/$*/bin/python -m pytest -q $(PARALLEL) $(TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench .venv/keras/.done .venv/few/.done  ## Every benchmark, or those named in ONLY
	$(BIN)/python benchmarks/run.py $(ONLY)

lock: .venv/.dev .venv/.bench  ## Pin what is installed. "+cpu" goes, so that the pin fits every platform
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock

$(UV):
	$(INSTALL) --venv $(BOUNDS)/tools uv

# Keras and SetFit each have an environment, because their pins clash with the others'.
.venv/%/.done: benchmarks/%-requirements.txt | .venv/.bench
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --only-binary :all: --requirement $<
	@touch $@

.venv/.base: pyproject.toml requirements.lock
	@$(INSTALL)
	@touch $@

.venv/.%: pyproject.toml requirements.lock
	@$(INSTALL) --editable ".[$*]"
	@touch $@

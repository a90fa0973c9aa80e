PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

.PHONY: demo test integration lint gpu label

demo: .venv/installed
	$(BIN)/synthct demo -o demo --overwrite

test: .venv/installed
	$(PYTEST) -m 'not slow'

integration: .venv-label/installed .venv-deploy/installed
	$(PYTEST) -m slow
	$(PYTEST) tests/integration

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu: .venv/installed
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("make gpu needs a CUDA device, and a torch that is built for it.")'
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python benchmarks/speed.py $(CASE) --device cuda
	$(BIN)/python benchmarks/training_steps.py $(if $(CASE),--cbct $(CASE)) --device cuda

label: .venv-label/installed
	.venv-label/bin/python -m synthct label $(OPTIONS)

.venv/installed: setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("synthct needs Python 3.11 or later. Name one with PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# These two see .venv's packages behind their own, so torch is installed once.
define layer_on_venv
	$(BIN)/python -m venv --clear $(@D)
	echo "import site; site.addsitedir(r'$$($(BIN)/python $(PACKAGES))')" > "$$($(@D)/bin/python $(PACKAGES))/0-venv.pth"
endef

.venv-label/installed: .venv/installed label-requirements.txt
	$(layer_on_venv)
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --requirement label-requirements.txt
	$(@D)/bin/python -m pip install --quiet --no-deps monailabel==0.8.5 pydicom-seg==0.4.1
	touch $@

# The SDK installs itself into MONAI's folder, so that must be a copy of its own.
.venv-deploy/installed: .venv/installed
	$(layer_on_venv)
	$(@D)/bin/python -m pip install --quiet --no-deps --ignore-installed "$$($(BIN)/python -m pip freeze | grep '^monai==')"
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --editable '.[deploy]'
	touch $@

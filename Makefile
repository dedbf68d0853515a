PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-deploy test-containers test-newest-flower test-lower-bounds \
	lint stubs reference

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	@$(BIN)/python -u examples/first_minute/demo.py

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

# It needs root and iproute2.
test-deploy: install
	$(BIN)/pytest tests/deploy/test_*.py --numprocesses 2 --dist worksteal

# With Docker, or else with Podman as root. BASE, TORCH and TORCH_CUDA go to the Dockerfile.
test-containers: install
	$(BIN)/python -m tests.containers

# A new environment whose packages come before .venv's own, so that PyTorch is not installed twice.
define layer
	rm -rf $(1)
	$(BIN)/python -m venv $(1)
	echo '*' > $(1)/.gitignore
	$(BIN)/python -c 'import site; print("import site; site.addsitedir(%r)" % site.getsitepackages()[0])' \
		> "$$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')/pinned.pth"
endef

test-newest-flower: install
	$(call layer,.venv-newest)
	.venv-newest/bin/python -m pip install --quiet --upgrade --no-warn-conflicts 'flwr[simulation]'
	.venv-newest/bin/python -c 'import flwr; print("flwr", flwr.__version__)'
	.venv-newest/bin/python -m pytest tests/flower/test_serving.py -k whole_story

# With KEEP= it lowers PyTorch too, which takes several gigabytes. The first install brings Flower's
# commands, and the second what the old versions need. Plugins of the hidden versions must not load.
KEEP ?= torch torchvision
TESTS ?= --numprocesses 2 --dist worksteal -m 'not slow'
test-lower-bounds: install
	$(call layer,.venv-oldest)
	$(BIN)/python -m tests.requirements $(KEEP) > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --ignore-installed --no-deps --requirement .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --no-warn-conflicts --requirement .venv-oldest/bounds.txt
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv-oldest/bin/python -m pytest -p xdist -p timeout $(TESTS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python -m tests.generated

stubs: install
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. --grpc_python_out=. \
		server_app/service/v1/requests.proto

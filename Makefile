PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-deploy test-newest-flower lint stubs reference

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fedforget run

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

# It needs root and iproute2.
test-deploy: install
	$(BIN)/pytest tests/deploy/test_*.py --numprocesses 2 --dist worksteal

# The newest flwr goes into a directory that is put in front of .venv's own.
test-newest-flower: install
	rm -rf .venv-newest
	$(BIN)/python -m venv .venv-newest
	$(BIN)/python -c 'import site; print("import site; site.addsitedir(%r)" % site.getsitepackages()[0])' \
		> "$$(.venv-newest/bin/python -c 'import site; print(site.getsitepackages()[0])')/pinned.pth"
	.venv-newest/bin/python -m pip install --quiet --upgrade --no-warn-conflicts 'flwr[simulation]'
	.venv-newest/bin/python -c 'import flwr; print("flwr", flwr.__version__)'
	.venv-newest/bin/python -m pytest tests/flower/test_serving.py -k whole_story

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python -m tests.surface

stubs: install
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. --grpc_python_out=. \
		server_app/service/v1/requests.proto

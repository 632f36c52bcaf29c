# Every target sets up what it needs from uv.lock. Only Python 3.11+, make and git are assumed.
PYTHON ?= python3
IMAGE ?= ibex-context
UV_VERSION := 0.13.15
UV := .tools/uv/bin/uv
RUN := $(UV) run --locked --all-extras --python $(PYTHON)
# LiteLLM cannot share an environment with the tokenizers extra.
WITH_LITELLM := UV_PROJECT_ENVIRONMENT=.tools/litellm $(UV) run --locked --extra sources \
	--group litellm --python $(PYTHON)
# The LiteLLM release that the table of windows and prices comes from.
TABLE_VERSION := 1.115.1
TABLE_SOURCE := .tools/litellm-$(TABLE_VERSION)
TABLE := services/context/app/tokens/table.json
GEN := services/context/gen
TESTS := services/context/tests
PYTEST := $(RUN) pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile \
	--ignore=$(TESTS)/release --ignore=$(TESTS)/agents

# The tests start hundreds of processes, each of which would otherwise compile every import again.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help run gateway test test-slow test-agents release-check lint proto proto-check models models-check \
	deploy-check bench image image-check

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv==$(UV_VERSION)

run: $(UV) ## Serve on 127.0.0.1:9092
	$(RUN) --no-dev ibex-context serve

# It is not started through uv, which would put the tests' own Envoy on the path.
gateway: $(UV) ## Serve behind Envoy on 127.0.0.1:10000, for coding agents; needs envoy
	$(RUN) --no-dev true
	.venv/bin/python scripts/gateway.py

test: $(UV) ## Run the tests; ARGS goes to pytest
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(UV) ## Run the slow end-to-end tests; the Go example needs its Debian packages
	$(WITH_LITELLM) true
	$(PYTEST) -m slow $(ARGS)

.tools/agents/node_modules: $(TESTS)/agents/package.json $(TESTS)/agents/package-lock.json
	mkdir -p $(@D) && cp $^ $(@D)
	npm ci --prefix $(@D) --no-audit --no-fund

.tools/mem0/done: examples/mem0-store/requirements.txt $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --requirement $<
	$(@D)/bin/hf download Xenova/all-MiniLM-L6-v2 --cache-dir $(@D)/models --quiet \
		--include '*.json' --include onnx/model.onnx
	touch $@

test-agents: $(UV) .tools/agents/node_modules .tools/mem0/done ## Run real coding agents and mem0, with no network; needs npm
	$(RUN) unshare --net --map-root-user sh -c 'ip link set lo up && pytest \
		--numprocesses=auto --maxprocesses=4 $(TESTS)/agents "$$@"' -- $(ARGS)

release-check: $(UV) ## Fail if anything that a release offered has changed
	$(RUN) pytest $(TESTS)/release $(ARGS)

lint: $(UV) ## Check style, types and the proto
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) buf lint

proto: $(UV) ## Generate the Python stubs from the proto
	$(RUN) python -m grpc_tools.protoc -Iproto --python_out=$(GEN) --grpc_python_out=$(GEN) \
		--mypy_out=quiet:$(GEN) --mypy_grpc_out=quiet:$(GEN) ibex/context/v1/context.proto
	$(RUN) python -m grpc_tools.protoc -Iproto --python_out=$(GEN) --mypy_out=quiet:$(GEN) \
		ibex/extproc/v1/ext_proc.proto
	for package in $(GEN)/ibex/*/v1; do touch $$package/__init__.py $$package/py.typed; done

proto-check: ## Fail if the committed stubs differ from the proto
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
		$(MAKE) --no-print-directory proto GEN="$$fresh" && \
		diff -r --exclude=__pycache__ "$$fresh/ibex" $(GEN)/ibex

$(TABLE_SOURCE): $(UV)
	$(UV) pip install --quiet --python $(PYTHON) --no-deps --target $@ litellm==$(TABLE_VERSION)

models: $(TABLE_SOURCE) ## Generate the table of windows and prices from LiteLLM's
	PYTHONPATH=$< $(PYTHON) scripts/update_models.py > .tools/table.json
	mv .tools/table.json $(TABLE)

models-check: $(TABLE_SOURCE) ## Fail if the committed table differs from LiteLLM's
	PYTHONPATH=$< $(PYTHON) scripts/update_models.py | diff - $(TABLE)

deploy-check: $(UV) ## Validate the Kubernetes manifests offline; needs kustomize
	kustomize build deploy/kubernetes --output .tools/manifests.yaml
	kustomize build deploy/envoy --output .tools/gateway.yaml
	$(RUN) kubernetes-validate --strict .tools/manifests.yaml .tools/gateway.yaml

# LiteLLM is a peer in its newer release, which can clear results in batches.
bench: $(TABLE_SOURCE) ## Run the benchmarks; ARGS names some of them
	PYTHONPATH=services/context:$(TABLE_SOURCE) $(WITH_LITELLM) --group bench python -m benchmarks $(ARGS)

image: ## Build the container image with Docker
	docker build --tag $(IMAGE) .

image-check: ## Build the image with buildah and call it; needs root, debootstrap and grpcurl
	scripts/check-image

PYTHON ?= python3
# Set TORCH to pin a build, as in `make test TORCH=torch==2.13.0`.
TORCH ?= torch>=2.11
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: setup demo test lint dino gpu-wheels gpu-install gpu-check gpu-sanitize
setup: $(INSTALLED)

# torch goes in first, so that the build finds its headers and does not fetch a second copy.
$(INSTALLED): pyproject.toml setup.py $(wildcard csrc/*.* csrc/*/*.*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/depthcli doctor
	$(BIN)/depthcli predict docs/room.jpg --format preview,normals,glb,html --out demo/dino
	$(BIN)/depthcli reconstruct docs/walk.mp4 --out demo/scene
	$(BIN)/depthcli train eigen --data synthetic --epochs 4 --out demo/run --resume
	$(BIN)/depthcli eval demo/run --data synthetic
	$(BIN)/depthcli predict docs/room.jpg --model demo/run --format png16,npy,preview,normals,html --out demo/eigen

# One thread each, or the two processes fight over the cores. Tests of threading set their own count.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The shipped dino, into runs/dino.safetensors.
dino: setup
	$(BIN)/depthcli train --config recipes/dino-1.toml --out runs/dino-1 --devices 2 --resume
	$(BIN)/depthcli train --config recipes/dino-2.toml --out runs/dino-2 --resume
	$(BIN)/depthcli train --config recipes/dino-3.toml --out runs/dino-3 --resume
	$(BIN)/python recipes/distil.py runs/teacher
	$(BIN)/depthcli train --config recipes/dino-4.toml --out runs/dino-4 --resume
	$(BIN)/depthcli train --config recipes/dino-5.toml --out runs/dino-5 --devices 2 --resume
	$(BIN)/python recipes/average.py runs/dino-4 runs/dino-5 runs/dino-5.safetensors
	$(BIN)/python recipes/relabel.py runs/dino-5.safetensors
	$(BIN)/depthcli train --config recipes/dino-6.toml --out runs/dino-6 --devices 2 --resume
	$(BIN)/depthcli train --config recipes/dino-7.toml --out runs/dino-7 --devices 2 --resume
	$(BIN)/python recipes/average.py runs/dino-6 runs/dino-7 runs/dino-7.safetensors
	$(BIN)/python recipes/probe.py runs/dino-7.safetensors runs/dino.safetensors
	$(BIN)/python recipes/calibrate.py runs/dino.safetensors

# What a GPU machine with no network is likely to lack. Copy build/wheels there with the rest.
GPU_PYTHON ?= 3.12
gpu-wheels:
	$(PYTHON) -m pip download --no-deps --only-binary :all: --python-version $(GPU_PYTHON) --dest build/wheels \
		isal pillow-heif tomli-w

# These need no network: they build against the torch, and run on the packages, that $(PYTHON) already has.
DEVICE ?= cuda
gpu-install:
	$(PYTHON) -c "import torch; torch.zeros(1, device='$(DEVICE)')"
	$(PYTHON) -m pip install --no-index --no-deps --no-build-isolation --upgrade --target build/gpu \
		. $(wildcard build/wheels/*.whl)

gpu-check: gpu-install
	cd build/gpu && $(PYTHON) -m pytest -m gpu ../../tests/ops
	cd build/gpu && $(PYTHON) -m depthcli bench-kernel --device $(DEVICE)
	cd build/gpu && $(PYTHON) -m depthcli bench pipeline train --device $(DEVICE)

# Without torch's caching allocator, so that a read past a tensor's end is seen.
gpu-sanitize: gpu-install
	cd build/gpu && for tool in memcheck racecheck; do \
		PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 --kernel-name kns=run_blocks \
			$(PYTHON) -m pytest -q -m gpu ../../tests/ops/test_loss.py ../../tests/ops/test_normals.py || exit; \
	done

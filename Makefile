# Every target sets up .venv first. The site's MPI is used if mpiexec is on the PATH, and otherwise the mpich wheel.
# CuPy is installed if nvidia-smi finds a GPU. To choose for yourself: make EXTRAS=mpich,cuda12 ...
# To use the Python environment that is active, and install nothing: make VENV= ...

PYTHON ?= python3
VENV ?= .venv

comma := ,
space := $() $()
# CUDA 13 needs driver 580 and compute capability 7.5.
CUDA = $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | \
	awk -F, '/^[0-9]/ { n++; if ($$1 + 0 < 580 || $$2 + 0 < 7.5) old = 1 } END { if (n) print old ? "cuda12" : "cuda13" }')
SITE_MPI = $(filter-out $(abspath $(VENV))/%,$(shell command -v mpiexec))
ifndef EXTRAS
EXTRAS := $(strip $(if $(SITE_MPI),,mpich) $(CUDA))
endif
WANTED = $(subst $(space),+,$(sort formats $(subst $(comma), ,$(EXTRAS))))

ifneq ($(VENV),)
RUN := PATH="$(abspath $(VENV))/bin:$$PATH"
PY := $(RUN) python
BASE := $(VENV)/.with-$(WANTED)
DEV := $(BASE)+dev
else
PY := $(PYTHON)
endif

# The tests start Python hundreds of times, and already have a process on every core.
unexport PYTHONDONTWRITEBYTECODE
PYTEST = OPENBLAS_NUM_THREADS=1 $(PY) -m pytest -n logical --maxprocesses 8 --dist worksteal

.PHONY: setup demo test test-slow test-calibration test-gpu test-sanitizer test-openmpi test-slurm test-hosts test-faults lint options docs clean
.NOTPARALLEL:

setup: $(BASE)
	$(PY) -m plm_cluster compile

DEMO = demo/sim/genotypes.h5 --pheno demo/sim/pheno.tsv --trait trait --factors family --overwrite
# Open MPI otherwise refuses to start as root, as in a container, or on a single core.
ANYWHERE = OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
	PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
RANKS = $(RUN) $(ANYWHERE) mpiexec -n 2 $(if $(VENV),python,$(PYTHON)) -m plm_cluster
demo: $(BASE)
	$(PY) -m plm_cluster simulate --markers 5000 --samples 2000 --qtl 10 --pairs 2 --missing 0.01 --seed 1 --overwrite -o demo/sim
	$(RANKS) forward $(DEMO) -o demo/forward
	$(RANKS) epistasis $(DEMO) -o demo/pairs
	$(PY) examples/found_against_planted.py demo/sim demo/forward demo/pairs
	$(PY) -m plm_cluster report demo

# The tests that need bcftools, PLINK, MUMmer or Chromium skip without them.
test: $(DEV)
	$(PY) -m tests.compiling
	$(PYTEST) -m "not slow"

test-slow: $(DEV)
	$(PYTEST) -m slow

# docs/options.md, from the options' declarations.
options: $(DEV)
	$(PY) -m tests.options_page

TRAITS ?= 400
test-calibration: $(DEV)
	$(PY) -m tests.calibration $(TRAITS)

test-gpu: $(DEV)
	$(PYTEST) --gpu

# Tests that between them launch every kernel, under each tool of the CUDA toolkit's compute-sanitizer.
# They run in one process, because it can hang with the workers of pytest-xdist.
SANITIZER ?= compute-sanitizer
TOOLS ?= memcheck racecheck synccheck initcheck
test-sanitizer: $(DEV)
	for tool in $(TOOLS); do $(RUN) $(SANITIZER) --tool $$tool --error-exitcode 1 --show-backtrace device \
		$$(test $$tool = memcheck && echo --padding 4096) \
		env $(PY) -m pytest --gpu -m sanitized -p tests.sanitizing \
		$$(test $$tool = racecheck && echo -p tests.plain_products) || exit; done

# The launches of tests/test_mpi.py, under Debian's Open MPI. It is installed if it is not there, which needs root.
test-openmpi: $(DEV)
	command -v mpiexec.openmpi >/dev/null || { apt-get update -qq && apt-get install -y -qq openmpi-bin; }
	PLM_TEST_MPIEXEC=mpiexec.openmpi MPI4PY_LIBMPI=libmpi.so.40 $(PYTEST) tests/test_mpi.py

# plm submit and jobs/ on a real Slurm, which is installed if it is not there, and started and stopped. It needs root.
test-slurm: $(DEV)
	ls /usr/sbin/slurmctld /usr/sbin/slurmd /usr/sbin/munged /bin/ip >/dev/null 2>&1 || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends slurm-wlm munge iproute2; }
	tests/schedulers/with-slurm.sh env $(PYTEST) tests/schedulers/real_slurm.py

# A study on two hosts, which are namespaces of this one. It needs root and MPICH.
test-hosts: $(DEV)
	ls /bin/ip >/dev/null 2>&1 || { apt-get update -qq && apt-get install -y -qq iproute2; }
	PLM_TEST_MPIEXEC=$(abspath tests/hosts/mpiexec.sh) $(PYTEST) tests/hosts/two_hosts.py

# Seeded trials that kill, stop and starve real runs. The first six have every fault between them.
SEEDS ?= 0 6
test-faults: $(DEV)
	$(PY) -m tests.faults $(SEEDS)

lint: $(DEV)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy

docs: $(DEV)
	$(PY) -m mkdocs build --strict

clean:
	rm -rf demo build dist *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache

# A stamp's name lists its extras. Those of DEV include those of BASE.
$(VENV)/.with-%: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet --editable '.[$(subst +,$(comma),$*)]'
	touch $@ $(BASE)

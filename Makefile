# Run these as yourself: each asks for sudo where it needs root. docs/install.md has the details.
#
#   make demo    run the example tasks and a live fork; with MODEL=NAME, a real model tries the tasks
#   make test    run the tests, against a private daemon; ONLY=WORD picks those with WORD in their names
#   make bench   time Cordon beside crun, runc and Podman; ROWS="NAME..." or ROWS=all, ROUNDS=N
#   make build   build the programs, in target/release
#   make install install them as a systemd service; `make deb` builds target/cordon.deb instead
#   make lint    check formats, lints and licences
#   make deps    install what is missing; CRIU_TARBALL=FILE names CRIU's source
#
# Too long for CI:
#
#   make soak    20,000 cycles of mixed work, and 200 crashes of the daemon
#   make zdtm    run CRIU's own test programs through forks
#   make test-vm install the package in virtual machines with systemd and cgroup v2

.PHONY: build demo test test-programs fixtures bench install deb lint deps soak zdtm test-vm
.DELETE_ON_ERROR:
# Steps may ask for a password, and apt runs only one at a time.
.NOTPARALLEL:

export CARGO_TARGET_DIR := $(CURDIR)/target
# The tests run as root, and the package gate learns cargo's registry from this folder.
export CARGO_HOME ?= $(HOME)/.cargo
PREFIX ?= /usr/local
scripts := runtimed/scripts
base := target/images/base.tar
toolchain := target/images/toolchain.tar
zoo := target/images/zoo.tar
examples := target/images/examples/tasks.jsonl
real-tasks := target/images/real-tasks/tasks.jsonl

# Data that may lie beside the checkout, and is no part of it.
shared := $(wildcard ../shared)
# Only conda-forge has a real model server, and a Python that is new enough for Harbor.
conda := $(shell command -v micromamba)
llama-cpp := target/deps/llama-cpp/model.gguf
python := target/deps/python
test-flags := --locked --workspace $(if $(shared),--features cordon-tests/shared-data) \
	$(if $(conda),--features cordon-tests/llama-cpp --features cordon-tests/python)
runner := --config 'target."cfg(unix)".runner = "$(scripts)/as-root"'

build: deps
	cargo build --locked --release --package runtimed --package cordon-cli

demo: build $(base) $(examples)
	$(scripts)/with-daemon --release images/examples/demo

test: fixtures test-programs $(zoo)
	$(if $(conda),tests/python/add-cordon $(CURDIR)/$(python) dev)
	$(scripts)/with-daemon cargo test $(test-flags) $(runner) --no-fail-fast $(ONLY)

test-programs: deps
	cargo build $(test-flags) --bins --tests

fixtures: deps $(base) $(examples) $(if $(shared),$(real-tasks)) \
		$(if $(conda),$(llama-cpp) $(python)/installed)
	$(if $(conda),,@echo "There is no micromamba: testing without a real model server, Python's harnesses and the viewer.")
	@echo "$(if $(shared),Found ../shared: the real SWE-bench tasks are tested too.,There is no ../shared: testing without the real SWE-bench tasks.)"
	tests/install-tools

soak: build $(base)
	CORDON_SOAK_CYCLES=20000 CORDON_CRASHES=200 $(scripts)/with-daemon --release \
		cargo test --locked --release $(runner) --package cordon-tests --test service -- \
		--nocapture --test-threads 1 soak:: crashes::

zdtm: build $(base)
	tests/zdtm/build target/deps/zdtm
	$(scripts)/with-daemon --release tests/zdtm/run target/deps/zdtm

test-vm: deb $(base) $(examples)
	tests/vm/run target/cordon.deb bookworm
	tests/vm/run target/cordon.deb trixie

install: build
	$(scripts)/as-root env DPKG_ROOT="$(DESTDIR)" PREFIX=$(PREFIX) runtimed/packaging/preinst
	$(scripts)/as-root runtimed/packaging/lay-out "$(DESTDIR)" $(PREFIX)
	$(if $(DESTDIR),,$(scripts)/as-root runtimed/packaging/postinst)

deb: build
	runtimed/packaging/deb target/cordon.deb

bench: build $(base) $(if $(filter all workload,$(ROWS)),$(toolchain)) \
		$(if $(filter all python streams cp,$(ROWS)),$(python)/installed)
	tests/bench/install-peers $(ROWS)
	$(if $(filter all python streams cp,$(ROWS)),tests/python/add-cordon $(CURDIR)/$(python) release)
	cargo build --locked --release --package cordon-tests --bin cordon-bench
	$(scripts)/with-daemon --release $(scripts)/as-root tests/bench/confine \
		cordon-bench $(ROWS) $(if $(ROUNDS),--rounds $(ROUNDS))

lint: deps $(if $(conda),$(python)/installed)
	.ci/lint

deps:
	@$(scripts)/deps

$(base): images/base/build | deps
	$< $@

$(toolchain): images/toolchain/Dockerfile $(base) | build
	images/build toolchain $@ --release

$(zoo): images/zoo/Dockerfile $(base) | test-programs
	images/build zoo $@

$(examples): $(wildcard $(addprefix images/examples/,build Dockerfile issues/*)) | deps
	images/examples/build $(@D)

$(python)/installed: tests/python/requirements.txt | deps
	tests/python/install $(CURDIR)/$(@D)

$(llama-cpp): | deps
	tests/llama-cpp/install $(CURDIR)/$(@D)

$(real-tasks): $(wildcard ../shared/real-tasks/*) | deps
	mkdir -p $(@D)
	$(scripts)/as-root ../shared/real-tasks/build.py ../shared/real-tasks/instances.toml \
		../shared/data/swe-bench-verified.jsonl $(@D); \
		built=$$?; $(scripts)/as-root chown -R "$$(id -u):$$(id -g)" $(@D); exit $$built

# Thin: CMake builds, and scripts/ does the rest.
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

.PHONY: all demo deb wheel test lint format coverage fuzz bench clean

all:
	@scripts/setup.sh build
	cmake --preset release
	cmake --build build -j $(JOBS)

demo: all
	@scripts/setup.sh lab
	@scripts/demo.sh

deb: all
	@scripts/setup.sh deb
	cd build && cpack

wheel:
	@scripts/wheel.sh

test:
	@scripts/setup.sh build lab deb test $(if $(FULL),zsh)
	@scripts/lint.sh
	@JOBS=$(JOBS) scripts/test.sh

lint:
	@scripts/setup.sh build test
	@scripts/lint.sh

format:
	@scripts/setup.sh test python
	@scripts/lint.sh --format

coverage:
	@scripts/setup.sh build lab deb test python coverage
	@JOBS=$(JOBS) scripts/coverage.sh

fuzz:
	@scripts/setup.sh build fuzz
	@scripts/fuzz.sh $(or $(FOR),600) $(TARGETS)

bench:
	@scripts/setup.sh lab bench
	@$(MAKE) all
	.venv/bin/python bench/run.py $(CASES)

clean:
	rm -rf build

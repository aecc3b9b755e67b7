# Thin: CMake builds, and scripts/ does the rest.
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

.PHONY: all demo test lint format bench clean

all:
	@scripts/setup.sh build
	cmake --preset release
	cmake --build build -j $(JOBS)

demo: all
	@scripts/setup.sh lab
	@scripts/demo.sh

test:
	@scripts/setup.sh build lab test
	@scripts/lint.sh
	@JOBS=$(JOBS) scripts/test.sh

lint:
	@scripts/setup.sh build test
	@scripts/lint.sh

format:
	@scripts/setup.sh test
	@scripts/lint.sh --format

bench: all
	@scripts/setup.sh lab bench
	.venv/bin/python bench/run.py $(CASES)

clean:
	rm -rf build

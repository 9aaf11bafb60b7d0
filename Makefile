NODES ?= 4
RELEASE ?= bookworm
PYTHON ?= python3

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export AWS_EC2_METADATA_DISABLED := true

LAB := .venv/bin/python -m tests.lab

.PHONY: setup demo lint test test-full bench lab-packages lab-up lab-down
.NOTPARALLEL:

setup: .venv/.complete

.venv/.complete: $(wildcard requirements*.txt)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ansible-core needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --requirement requirements-dev.txt
	touch $@

lab-packages: setup
	$(LAB) packages

lab-up: lab-packages
	$(LAB) up --nodes $(NODES) --release $(RELEASE)

lab-down: setup
	$(LAB) down

#!/bin/sh
# A rank that is a shell script, with a step before the training that may fail.
python -c 'import an_optional_package' 2>/dev/null || true
python train.py
status=$?
exit $status

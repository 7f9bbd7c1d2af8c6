#!/usr/bin/env bash
# Rewrites bazel/sources.json, which pip and CMake build from, after a change to a BUILD file.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/bazel build "$@" //bazel:current_sources
install -m 644 bazel-bin/bazel/current_sources.json bazel/sources.json

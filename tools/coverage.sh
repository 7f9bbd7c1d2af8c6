#!/usr/bin/env bash
# Prints the line coverage of backends/, and fails below 95%. Needs GCC's gcov.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=third_party/launcher/install.sh
source third_party/launcher/install.sh

gcovr=$(pinned_prefix coverage)/bin/gcovr
counts=$(mktemp -d)
trap 'rm -rf "$counts"' EXIT

# `bazel coverage` would download tools, and rebuild everything. This instruments
# only backends/. The compiler's notes are not outputs that a cache would keep.
tools/bazel test '--per_file_copt=^//backends:.*,-_test,-broken_driver@--coverage,-fprofile-update=atomic' \
  --define=accel_unity=off --linkopt=--coverage --disk_cache= --strategy=TestRunner=local --nocache_test_results \
  --test_env=GCOV_PREFIX="$counts" --test_env=GCOV_PREFIX_STRIP=3 //backends:all
find bazel-out/*-fastbuild/bin/backends -name '*.gcno' -exec cp --parents {} "$counts" \;
cp -R backends "$counts"
cd "$counts"
"$gcovr" --filter 'backends/.*\.cc' --gcov-ignore-errors=source_not_found --gcov-ignore-errors=no_working_dir_found --fail-under-line 95 .

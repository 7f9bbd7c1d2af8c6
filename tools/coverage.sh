#!/usr/bin/env bash
# Prints the line coverage of backends/, and fails below 95%. Needs GCC's gcov.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=third_party/launcher/install.sh
source third_party/launcher/install.sh

gcovr=$(pinned_prefix coverage)/bin/gcovr
# Only the adapters are rebuilt. Unsandboxed tests leave their counts beside the objects.
flags=('--per_file_copt=^backends/.*\.cc,-_test\.cc@--coverage,-fprofile-update=atomic' --linkopt=--coverage)
tools/bazel build "${flags[@]}" //backends:adapters_test_cuda
root=$(tools/bazel info execution_root)
counts=$(mktemp -d)
trap 'rm -rf "$counts"' EXIT
# Bazel would discard the compiler's notes files, so they are made again here.
tools/bazel test "${flags[@]}" --strategy=TestRunner=local --nocache_test_results --test_env=GCOV_PREFIX="$counts" --test_env=GCOV_PREFIX_STRIP=3 //backends:all
(cd "$root" && find bazel-out/*/bin/backends -name '*.gcno' -exec cp --parents {} "$counts" \;)
ln -s "$PWD/backends" "$counts/backends"
"$gcovr" --root "$counts" --filter '.*/backends/.*\.cc' --gcov-ignore-errors=all --fail-under-line 95 "$counts"

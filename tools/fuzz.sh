#!/usr/bin/env bash
# fuzz.sh [SECONDS]: runs each parser's libFuzzer target for that long, 60 by default.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=third_party/launcher/install.sh
source third_party/launcher/install.sh

seconds=${1:-60}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "'$seconds' is not a number of seconds. Usage: tools/fuzz.sh [SECONDS]"
clang=$(pinned_prefix lint)/bin/clang
tools/bazel build --config=fuzz --repo_env=CC="$clang" //fuzz:fuzzers

for fuzzer in bazel-bin/fuzz/*_fuzzer; do
  corpus=$CACHE/corpus/${fuzzer##*/}
  mkdir -p "$corpus"
  say "running ${fuzzer##*/}"
  # No input may take long, or cause a large allocation.
  "$fuzzer" -dict=fuzz/words.dict -max_total_time="$seconds" -max_len=20000 -timeout=2 -malloc_limit_mb=16 \
    -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix="$corpus-" "$corpus"
done

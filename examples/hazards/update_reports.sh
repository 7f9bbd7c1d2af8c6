#!/usr/bin/env bash
# Rewrites the expected report beside each program. Review the result with git diff.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools/bazel build //tools:simulate //examples/hazards
for program in examples/hazards/programs/*.cc; do
  spec=$(sed -n 's|^// Machine: ||p' "$program")
  bazel-bin/tools/simulate "$spec" -- bazel-bin/examples/hazards/hazards "$(basename "$program" .cc)" \
    2> "${program%.cc}.stderr" || [[ $? == 66 ]]
done

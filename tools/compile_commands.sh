#!/usr/bin/env bash
# Writes compile_commands.json, for clangd and other editors' tools.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=third_party/launcher/install.sh
source third_party/launcher/install.sh

jq=$(pinned_prefix jq)/bin/jq
# Makes the links through which accel/... headers are found, and compiles only common headers.
tools/bazel build --output_groups=compilation_prerequisites_INTERNAL_ //...
external=$(tools/bazel info output_base)/external/

# shellcheck disable=SC2016 # The variables are jq's.
commands=$(tools/bazel aquery --define=accel_unity=off --output=jsonproto --noinclude_artifacts 'mnemonic("CppCompile", //...)' |
  "$jq" --arg root "$PWD" --arg external "$external" '[.actions[].arguments | {
    directory: $root,
    file: .[index("-c") + 1],
    arguments: map(select(. != "-fno-canonical-system-headers" and . != "-fpch-deps") | sub("^external/"; $external))
  }] | unique_by(.file)')
echo "$commands" > compile_commands.json
say "wrote compile_commands.json"

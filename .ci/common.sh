# shellcheck shell=bash
# Shared by the CI steps. Source this file.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
# shellcheck source=third_party/launcher/install.sh
source third_party/launcher/install.sh

# bazel COMMAND ARGS...: tools/bazel, with results kept from one checkout to the next.
bazel() {
  tools/bazel "$1" --disk_cache="$CACHE/disk" "${@:2}"
}

# For builds that only check something again: the simulator is optimised by
# default, which is slow to compile.
# shellcheck disable=SC2034 # The steps read it.
QUICK_COMPILE='--per_file_copt=.*@-O0'

# torch is installed uncompiled, and hundreds of processes import it.
unset PYTHONDONTWRITEBYTECODE

install_compiler() {
  if ! command -v g++ > /dev/null || ! command -v addr2line > /dev/null; then
    apt-get update && apt-get install --yes g++ binutils
  fi
}

# timed COMMAND...: runs it, and says how long it took.
timed() {
  local start=$SECONDS status
  # Not part of an || list, where a function's failing step would go unnoticed.
  "$@"
  status=$?
  say "$* took $((SECONDS - start)) s"
  return "$status"
}

# side_by_side FIRST SECOND: no one step keeps two cores busy. The second's output comes last.
side_by_side() (
  log=$(mktemp)
  trap 'wait; cat "$log"; rm "$log"' EXIT
  # Without job control, a background job would ignore Ctrl-C.
  set -m
  timed "$2" < /dev/null &> "$log" &
  set +m
  trap 'kill -- -$!; exit 130' INT TERM HUP
  timed "$1"
  wait $!
)

# shellcheck disable=SC2034 # The steps read them.
OLDEST_TORCH=2.11.0 NEWEST_TORCH=2.16.0
REQUIREMENTS=$PWD/tests/python/requirements.txt

create_torch_environment() {
  "$1/bin/python" -m venv "$3"
  "$3/bin/pip" install --quiet --no-compile "torch==$2" --requirement "$REQUIREMENTS"
}

# torch_environment VERSION: prints the folder of a virtual environment with that torch from PyPI.
torch_environment() {
  local python folder
  python=$(pinned_prefix launchers)
  folder=$CACHE/torch-$1-$(cat - "$REQUIREMENTS" <<< "$python" | fingerprint)
  once "$folder" create_torch_environment "$python" "$1"
  [[ -e $folder/.complete ]] && echo "$folder"
}

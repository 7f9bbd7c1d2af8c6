#!/usr/bin/env bash
# In the archive this is both `probe` and `simulate`. It finds a LibTorch of the
# release that they were built for, and runs the program of its own name.
set -euo pipefail

name=$(basename "$0")
here=$(dirname "$(readlink -f "$0")")
wanted=$(cat "$here/LIBTORCH_VERSION")

refuse() {
  echo "$name: $*" >&2
  [[ $name == simulate ]] && exit 125
  exit 2
}

root=${LIBTORCH_ROOT:-$(python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])" 2> /dev/null || true)}
[[ -n $root ]] || refuse "found no LibTorch: pip install torch==$wanted, or set LIBTORCH_ROOT."
header=$root/include/torch/headeronly/version.h
[[ -f $header && -f $root/lib/libtorch_cpu.so ]] || refuse "$root is not a LibTorch of 2.10 or later: it lacks lib/libtorch_cpu.so or ${header#"$root"/}."
found=$(sed -n 's/^#define TORCH_VERSION_\(MAJOR\|MINOR\|PATCH\) //p' "$header" | paste -sd.)
[[ $found == "$wanted" ]] || refuse "this archive was built for LibTorch $wanted, but $root is $found; install torch==$wanted, or build //tools:dist against $found."

LD_LIBRARY_PATH=$here/lib:$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$here/libexec/$name" "$@"

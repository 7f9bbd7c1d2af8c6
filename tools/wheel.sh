#!/usr/bin/env bash
# tools/wheel.sh FOLDER TORCH_VERSION...: writes one manylinux_2_28 wheel of accel-simulate, with
# the front ends for those releases of PyPI's torch already compiled.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=third_party/launcher/install.sh
source "$root/third_party/launcher/install.sh"

usage="usage: tools/wheel.sh FOLDER TORCH_VERSION..., as in tools/wheel.sh dist 2.11.0 2.16.0"
[[ $# -ge 2 && $1 != -* ]] || die "$usage"
[[ $(conda_platform) == linux-64 ]] || die "the wheel is for Linux on x86-64, and must be built there."
folder=$1
shift
for version; do
  [[ $version =~ ^[0-9]+\.[0-9]+(\.[0-9]+)?$ ]] || die "'$version' is not a release of torch; $usage"
done
mkdir -p "$folder"
tools=$(pinned_prefix wheel)
oldest=$(pinned_prefix libstdcxx_oldest)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Compiling needs torch's headers and libraries, and none of the packages that it depends on.
torches=''
for version; do
  "$tools/bin/python" -m pip install --quiet --no-deps --no-compile --root-user-action=ignore \
    --target "$scratch/$version" "torch==$version"
  torches+=$scratch/$version/torch$'\n'
done

# What the oldest libstdc++ lacks is linked in from the compiler's own, and hidden.
compiler=$tools/bin/x86_64-conda-linux-gnu-g++
echo "INPUT(\"$oldest/lib/libstdc++.so.6\" \"$("$compiler" -print-file-name=libstdc++.a)\")" > "$scratch/libstdc++.so"
# conda's own specs, which these replace, would leave the path of its libraries in the wheel.
"$compiler" -dumpspecs > "$scratch/specs"
CXX=$(printf '%q ' "$compiler" "-B$scratch" "-L$scratch" -Wl,--exclude-libs,libstdc++.a) ACCEL_PREBUILD_FOR=$torches \
  "$tools/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" "$root"

# This checks and tags it.
PATH=$tools/bin:$PATH auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "$folder" "$scratch"/*.whl

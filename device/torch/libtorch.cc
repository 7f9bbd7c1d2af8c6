#include "accel/device/torch/libtorch.h"

#include <dlfcn.h>

#include <filesystem>

#include "absl/strings/numbers.h"
#include "caffe2/core/common.h"

namespace accel {
namespace {

std::string BuildOption(std::string_view name) {
  const auto& options = caffe2::GetBuildOptions();
  const auto found = options.find(std::string(name));
  return found == options.end() ? "" : found->second;
}

}  // namespace

std::string LibTorchVersion() { return BuildOption("TORCH_VERSION"); }

std::string LibTorchRoot() {
  Dl_info library{};
  // The address of its data: a function's may be that of a stub in the program.
  if (dladdr(&caffe2::GetBuildOptions(), &library) == 0) return "";
  return std::filesystem::path(library.dli_fname)
      .lexically_normal()
      .parent_path()
      .parent_path();
}

bool internal::LibTorchBuiltWith(std::string_view option) {
  const std::string value = BuildOption(option);
  bool on = false;
  return value == "ON" || (absl::SimpleAtob(value, &on) && on);
}

}  // namespace accel

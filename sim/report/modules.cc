#include "accel/sim/report/modules.h"

#include <link.h>

#include <algorithm>
#include <span>

#include "absl/functional/function_ref.h"

namespace accel::sim::internal {
namespace {

ModuleRange FindModule(
    absl::FunctionRef<bool(std::string_view path, ModuleRange)> is_wanted) {
  struct Search {
    decltype(is_wanted) wants;
    ModuleRange found;
  } search{is_wanted};
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t /*size*/, void* argument) {
        ModuleRange range{UINTPTR_MAX, 0};
        for (const auto& part :
             std::span(module->dlpi_phdr, module->dlpi_phnum)) {
          if (part.p_type != PT_LOAD) continue;
          const uintptr_t begin = module->dlpi_addr + part.p_vaddr;
          range = {std::min(range.begin, begin),
                   std::max(range.end, begin + part.p_memsz)};
        }
        auto& [wants, found] = *static_cast<Search*>(argument);
        if (!wants(module->dlpi_name, range)) return 0;
        found = range;
        return 1;
      },
      &search);
  return search.found;
}

}  // namespace

ModuleRange ModuleAround(const void* address) {
  return FindModule([address](std::string_view /*path*/, ModuleRange range) {
    return range.Contains(address);
  });
}

ModuleRange ModuleNamed(std::string_view file) {
  return FindModule([file](std::string_view path, ModuleRange /*range*/) {
    return path.substr(path.rfind('/') + 1) == file;
  });
}

}  // namespace accel::sim::internal

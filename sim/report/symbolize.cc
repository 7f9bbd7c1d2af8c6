#include "accel/sim/report/symbolize.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace accel::sim::internal {
namespace {

constexpr std::string_view kLibraryFiles[] = {"libtorch",
                                              "libc10",
                                              "libc.so",
                                              "libstdc++",
                                              "libgomp",
                                              "libomp",
                                              "libmkl",
                                              "libgtest",
                                              "libpthread",
                                              "libasan",
                                              "libaccel_simulator"};
constexpr std::string_view kLibraryNamespaces[] = {
    "2at", "3c10", "5torch", "St", "9__gnu_cxx", "4absl", "5accel"};
constexpr std::string_view kLibrarySources[] = {
    "/ATen/",        "/c10/",        "/torch/csrc/",  "/torch/headeronly/",
    "/include/c++/", "/absl/",       "/usr/include/", "sim/c10/",
    "sim/host/",     "sim/kernels/", "sim/machine/",  "sim/report/"};

struct Frame {
  std::string file;
  uintptr_t offset = 0;
  // Known only for exported functions.
  std::string symbol;
};

std::optional<Frame> Resolve(uintptr_t return_address) {
  Dl_info info{};
  link_map* module = nullptr;
  const uintptr_t call = return_address - 1;
  if (dladdr1(reinterpret_cast<void*>(call), &info,
              reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) == 0)
    return std::nullopt;
  return Frame{
      *module->l_name != '\0' ? module->l_name
                              : absl::StrCat("/proc/", getpid(), "/exe"),
      call - module->l_addr, info.dli_sname != nullptr ? info.dli_sname : ""};
}

std::string_view BaseName(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

std::string Demangle(const std::string& symbol) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
      &std::free);
  return name != nullptr ? name.get() : symbol;
}

bool IsLibrarySymbol(std::string_view symbol) {
  if (!absl::ConsumePrefix(&symbol, "_Z")) return symbol == "_start";
  symbol.remove_prefix(
      std::min(symbol.find_first_not_of("ZNKRO"), symbol.size()));
  return std::ranges::any_of(kLibraryNamespaces,
                             [symbol](std::string_view name) {
                               return absl::StartsWith(symbol, name);
                             });
}

std::string OutputOf(std::vector<std::string> command) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null",
                                   O_WRONLY, 0);
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(),
                         [](std::string& word) { return word.data(); });
  pid_t child = 0;
  const bool started = posix_spawnp(&child, arguments[0], &actions, nullptr,
                                    arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  char buffer[4096];
  for (ssize_t count = 0; (count = read(ends[0], buffer, sizeof(buffer))) > 0 ||
                          (count < 0 && errno == EINTR);) {
    output.append(buffer, std::max<ssize_t>(count, 0));
  }
  close(ends[0]);
  if (started) waitpid(child, nullptr, 0);
  return output;
}

// addr2line prints each address, then a function and a place for each level of
// inlining.
std::optional<std::string> FirstUserPlace(const std::vector<Frame>& frames) {
  std::vector<std::string> command = {"addr2line", "--addresses", "--functions",
                                      "--inlines", "--exe=" + frames[0].file};
  for (const Frame& frame : frames)
    command.push_back(absl::StrCat("0x", absl::Hex(frame.offset)));
  const std::vector<std::string> lines =
      absl::StrSplit(OutputOf(command), '\n', absl::SkipEmpty());
  if (lines.empty())
    return absl::StrCat(BaseName(frames[0].file), "+", command[5],
                        " (install addr2line for names and lines)");
  std::string address;
  for (size_t i = 0; i + 1 < lines.size(); i += 2) {
    if (absl::StartsWith(lines[i], "0x")) address = lines[i++];
    if (i + 1 == lines.size()) break;
    const std::string& function = lines[i];
    std::string_view place = lines[i + 1];
    place = place.substr(0, place.find(" (discriminator"));
    if (IsLibrarySymbol(function) ||
        std::ranges::any_of(kLibrarySources, [place](std::string_view part) {
          return absl::StrContains(place, part);
        }))
      continue;
    if (!absl::EndsWith(place, "?") && !absl::EndsWith(place, ":0"))
      return std::string(absl::StripPrefix(place, "/proc/self/cwd/"));
    return absl::StrCat(Demangle(function), " [0x",
                        address.substr(address.find_first_not_of("0x")),
                        "; build with -g for the line]");
  }
  return std::nullopt;
}

}  // namespace

std::string UserLocation(CallSite site) {
  bool in_backward = false;
  // Each run of frames from one file takes one call of addr2line.
  std::vector<std::vector<Frame>> runs;
  for (const uintptr_t address : *site) {
    const std::optional<Frame> frame = Resolve(address);
    if (!frame) continue;
    in_backward |= absl::StartsWith(frame->symbol, "_ZN5torch8autograd6Engine");
    const std::string_view name = BaseName(frame->file);
    if (IsLibrarySymbol(frame->symbol) ||
        std::ranges::any_of(kLibraryFiles, [name](std::string_view file) {
          return absl::StartsWith(name, file);
        }))
      continue;
    if (runs.empty() || runs.back()[0].file != frame->file) runs.emplace_back();
    runs.back().push_back(*frame);
  }
  for (const std::vector<Frame>& run : runs) {
    if (std::optional<std::string> place = FirstUserPlace(run))
      return *std::move(place);
  }
  return in_backward ? "autograd's backward pass" : "an unknown place";
}

std::string OperatorOn(CallSite site) {
  for (auto address = site->rbegin(); address != site->rend(); ++address) {
    const std::optional<Frame> frame = Resolve(*address);
    if (!frame || !absl::StartsWith(frame->symbol, "_ZN2at4_ops")) continue;
    // "at::_ops::add__Tensor::call(…)" is overload Tensor of add_.
    const std::string demangled = Demangle(frame->symbol);
    std::string_view name = absl::StripPrefix(demangled, "at::_ops::");
    name = name.substr(0, name.find("::"));
    const auto capital = static_cast<size_t>(
        std::ranges::find_if(name, absl::ascii_isupper) - name.begin());
    return absl::StrCat("aten::", capital > 1 && capital < name.size()
                                      ? name.substr(0, capital - 1)
                                      : name);
  }
  return "";
}

}  // namespace accel::sim::internal

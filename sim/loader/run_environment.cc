#include "accel/sim/loader/run_environment.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "accel/sim/launch/protocol.h"

namespace accel::internal {
namespace {

// Each is NAME=value, or null. The first is the watcher's.
using Variables = std::array<std::atomic<char*>, 16>;

std::span<char* const> EntriesOf(char* const* environment) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  return {environment, count};
}

std::string_view NameOf(std::string_view variable) {
  return variable.substr(0, variable.find('='));
}

const char* ValueOf(const char* variable) {
  const char* const equals = std::strchr(variable, '=');
  return equals != nullptr ? equals + 1 : "";
}

// They are copies, since a program that sets its title overwrites the first.
Variables& Noted() {
  static constinit Variables noted{};
  static constinit bool has_noted = false;
  if (environ == nullptr || std::exchange(has_noted, true)) return noted;
  size_t next = 1;
  for (const char* variable : EntriesOf(environ)) {
    if (NameOf(variable) == kWatcherVariable) {
      noted[0] = strdup(variable);
    } else if (NameOf(variable).starts_with(kRunVariablePrefix) &&
               next < noted.size()) {
      noted[next++] = strdup(variable);
    }
  }
  return noted;
}
__attribute__((constructor(101))) void NoteRunVariables() { Noted(); }

bool HasEntry(std::string_view list, std::string_view entry) {
  while (!list.empty()) {
    if (TakeEntry(list) == entry) return true;
  }
  return false;
}

// Writes NAME=list at `out`, with the needed entries that it lacks. Returns the
// end of that.
char* WriteList(char* out, std::string_view name, std::string_view list,
                std::string_view needed) {
  out = std::ranges::copy(name, out).out;
  *out++ = '=';
  const char* const value = out;
  out = std::ranges::copy(list, out).out;
  while (!needed.empty()) {
    const std::string_view entry = TakeEntry(needed);
    if (HasEntry(list, entry)) continue;
    if (out != value) *out++ = ':';
    out = std::ranges::copy(entry, out).out;
  }
  *out++ = '\0';
  return out;
}

size_t MostVariables(char* const* given) {
  return EntriesOf(given).size() + 2 * Noted().size() + 1;
}

// Empty unless the variable says what a list needs.
std::string_view ListNeeding(const char* variable) {
  const std::string_view name = NameOf(variable);
  return name.starts_with(kNeededEntriesPrefix)
             ? name.substr(std::strlen(kNeededEntriesPrefix))
             : "";
}

const char* ValueIn(char* const* environment, std::string_view name) {
  for (const char* variable : EntriesOf(environment)) {
    if (NameOf(variable) == name) return ValueOf(variable);
  }
  return "";
}

}  // namespace

bool IsInRun() { return accel_run_variable(kSettingsVariable) != nullptr; }

size_t RoomForRunEnvironment(char* const* given) {
  size_t bytes = MostVariables(given) * sizeof(char*);
  for (const char* variable : Noted()) {
    if (variable == nullptr || ListNeeding(variable).empty()) continue;
    bytes += std::strlen(variable) +
             std::strlen(ValueIn(given, ListNeeding(variable)));
  }
  return bytes;
}

char** RunEnvironment(char* const* given, void* room) {
  char** const first = static_cast<char**>(room);
  char* text = reinterpret_cast<char*>(first + MostVariables(given));
  char** last = std::ranges::copy_if(EntriesOf(given), first, [](char* entry) {
                  return !NameOf(entry).starts_with(kRunVariablePrefix);
                }).out;
  for (char* variable : Noted()) {
    if (variable == nullptr) continue;
    *last++ = variable;
    const std::string_view list = ListNeeding(variable);
    if (list.empty()) continue;
    last = std::remove_if(
        first, last, [list](char* entry) { return NameOf(entry) == list; });
    *last++ = text;
    text = WriteList(text, list, ValueIn(given, list), ValueOf(variable));
  }
  *last = nullptr;
  return first;
}

std::string ShellExportsOfRun() {
  std::vector<char*> room(RoomForRunEnvironment(environ) / sizeof(char*) + 1);
  std::string exports;
  for (const char* variable :
       EntriesOf(RunEnvironment(environ, static_cast<void*>(room.data())))) {
    if (std::ranges::count(EntriesOf(environ), std::string_view(variable)) == 0)
      exports += "export" + ShellWord(variable) + "; ";
  }
  return exports;
}

std::string ShellWord(std::string_view text) {
  std::string word = " '";
  for (const char character : text)
    word += character == '\'' ? "'\\''" : std::string(1, character);
  return word + "'";
}

std::string_view TakeEntry(std::string_view& list) {
  const std::string_view entry = list.substr(0, list.find(':'));
  list.remove_prefix(std::min(entry.size() + 1, list.size()));
  return entry;
}

extern "C" {

const char* accel_run_variable(const char* name) {
  for (const char* variable : Noted()) {
    if (variable != nullptr && NameOf(variable) == name)
      return ValueOf(variable);
  }
  return nullptr;
}

// The pytest plug-in passes ACCEL_SIM_WATCHER=value before a test, and null
// after it. The text must last as long as the process.
void accel_set_hazard_watcher(char* variable) { Noted()[0] = variable; }

}  // extern "C"

}  // namespace accel::internal

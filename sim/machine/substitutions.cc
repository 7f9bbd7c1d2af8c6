#include "accel/sim/machine/substitutions.h"

#include <cstdio>
#include <string>
#include <utility>

#include "accel/base/text.h"
#include "accel/sim/machine/active_machine.h"
#include "accel/sim/report/wording.h"

namespace accel::sim::internal {
namespace {

std::string LocationOfCall() { return Location(CaptureCallSite()); }

bool Note(Substitution substitution) {
  const auto machine = HoldActiveMachine();
  return machine != nullptr &&
         machine->substitutions().Add(std::move(substitution), LocationOfCall);
}

}  // namespace

bool NoteReplacement(std::string_view what, std::string_view by) {
  return Note({std::string(what), std::string(by)});
}

void NoteRefusal(std::string_view what, Refused refused) {
  Note({.what = std::string(what), .drops_work = refused == Refused::kWork});
}

void NotePlaceholder() {
  if (!NoteReplacement("a value that the host read", "a placeholder")) return;
  std::fprintf(stderr,
               "accel: values are off, so %s reads a placeholder, as later "
               "lines may: 0, or an integer that was computed from zeros\n",
               accel::internal::Printable(LocationOfCall()).c_str());
}

}  // namespace accel::sim::internal

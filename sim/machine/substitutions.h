// Tells the running machine what it did not do as hardware would. These capture
// a stack, so hold none of the simulator's locks.
#pragma once

#include <string_view>

namespace accel::sim::internal {

// Returns whether this is the first time.
bool NoteReplacement(std::string_view what, std::string_view by);

// A run in which work was refused fails, even if the program ignores the error.
enum class Refused { kQuestion, kWork };
void NoteRefusal(std::string_view what, Refused refused);

// With values off, the host has read a value that was not computed.
void NotePlaceholder();

}  // namespace accel::sim::internal

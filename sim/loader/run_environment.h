// The variables that make a process part of a run. A program may change its
// environment, or give a child another, so they are noted as it starts.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace accel::internal {

bool IsInRun();

// These two do not allocate, so a child of vfork may call them. The result is
// `given` with the run's variables put back. It is built in `room`, which has
// as many bytes as the first asked for.
size_t RoomForRunEnvironment(char* const* given);
char** RunEnvironment(char* const* given, void* room);

// Shell commands that put back what this process's environment has lost.
std::string ShellExportsOfRun();

// The text in quotes, after a space.
std::string ShellWord(std::string_view text);

// Takes the first entry off a list such as PATH.
std::string_view TakeEntry(std::string_view& list);

}  // namespace accel::internal

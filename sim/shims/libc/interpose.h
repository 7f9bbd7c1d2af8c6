#pragma once

#include <dlfcn.h>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.

// Begins the definition of a function that takes the place of the C library's.
// The C library's own is looked up at load, since dlsym is not safe in a signal
// handler, or else when an earlier initializer calls it.
#define ACCEL_INTERPOSE(Result, name, ...)                                    \
  Result ACCEL_OURS(name)(__VA_ARGS__) asm(#name);                            \
  static auto* NextOf_##name() {                                              \
    static void* const next = dlsym(RTLD_NEXT, #name);                        \
    return reinterpret_cast<Result (*)(__VA_ARGS__)>(next);                   \
  }                                                                           \
  __attribute__((constructor)) static void Find_##name() { NextOf_##name(); } \
  Result ACCEL_OURS(name)(__VA_ARGS__)

#define ACCEL_OURS(name) Interposed_##name
#define ACCEL_NEXT(name) NextOf_##name()

// Gives ours a second name.
#define ACCEL_ALIAS(second, name)                            \
  decltype(ACCEL_OURS(name)) ACCEL_OURS(second) asm(#second) \
      __attribute__((alias(#name)))

// NOLINTEND(bugprone-macro-parentheses)

// Handling of text that people typed or that came from outside the process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace accel::internal {

// The longest device name, spec or id list that is read at all.
inline constexpr size_t kMaxInputBytes = 8192;

// Escapes control characters and bytes that are not UTF-8, as \xNN.
std::string Printable(std::string_view text);

// Printable(text) in double quotes, shortened when long.
std::string Quote(std::string_view text);

// Turns full-width forms, typographic quotes and dashes, and odd spaces into
// ASCII, drops invisible characters, and trims.
std::string NormalizeTyped(std::string_view text);

// Removes matching quotes, and white space, from both ends.
std::string_view Unquote(std::string_view text);

// Reads a run of decimal digits and nothing else. Saturates at INT32_MAX.
std::optional<int> ParseDigits(std::string_view text);

// `; did you mean "x"?` for the candidate nearest to `word`, or else a list.
std::string Suggestion(std::string_view word,
                       absl::Span<const std::string_view> candidates);

// "1.5 GiB".
std::string FormatBytes(int64_t bytes);

// Reads "8GiB", "1.5 GB" or "4096".
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

}  // namespace accel::internal

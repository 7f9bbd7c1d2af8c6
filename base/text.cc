#include "accel/base/text.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace accel::internal {
namespace {

struct Character {
  std::optional<char32_t> code;  // Empty for a byte that is not UTF-8.
  std::string_view bytes;
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, text.substr(0, 1)};
  const Character invalid{std::nullopt, text.substr(0, 1)};
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return invalid;
  char32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return invalid;
    code = code << 6 | (text[i] & 0x3F);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kSmallest[length] || code > 0x10FFFF || surrogate) return invalid;
  return {code, text.substr(0, length)};
}

bool IsInvisible(char32_t c) {
  return (c >= 0x200B && c <= 0x200F) || (c >= 0x202A && c <= 0x202E) ||
         (c >= 0x2060 && c <= 0x2069) || c == 0xFEFF;
}

bool IsControl(char32_t c) {
  return c < 0x20 || (c >= 0x7F && c < 0xA0) || IsInvisible(c);
}

std::optional<char> AsciiForm(char32_t c) {
  if (c >= 0xFF01 && c <= 0xFF5E) return static_cast<char>(c - 0xFEE0);
  if (c == 0xA0 || (c >= 0x2000 && c <= 0x200A) || c == 0x202F || c == 0x3000)
    return ' ';
  if ((c >= 0x2010 && c <= 0x2015) || c == 0x2212) return '-';
  if (c == 0x2018 || c == 0x2019) return '\'';
  if (c == 0x201C || c == 0x201D) return '"';
  if (c == 0x3001) return ',';
  if (c == 0x3010) return '[';
  if (c == 0x3011) return ']';
  return std::nullopt;
}

// Edits needed to turn `a` into `b`; swapping neighbours counts as one.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1,
                                        std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character c = FirstCharacter(text);
    if (c.code && !IsControl(*c.code)) {
      result += c.bytes;
    } else {
      for (const unsigned char byte : c.bytes)
        absl::StrAppendFormat(&result, "\\x%02x", byte);
    }
    text.remove_prefix(c.bytes.size());
  }
  return result;
}

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 400;
  return absl::StrCat("\"", Printable(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...\"" : "\"");
}

std::string NormalizeTyped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character c = FirstCharacter(text);
    if (const std::optional<char> ascii = AsciiForm(c.code.value_or(0))) {
      result += *ascii;
    } else if (!IsInvisible(c.code.value_or(0))) {
      result += c.bytes;
    }
    text.remove_prefix(c.bytes.size());
  }
  absl::StripAsciiWhitespace(&result);
  return result;
}

std::string_view Unquote(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  while (text.size() >= 2 && text.front() == text.back() &&
         (text[0] == '"' || text[0] == '\'' || text[0] == '`')) {
    text = absl::StripAsciiWhitespace(text.substr(1, text.size() - 2));
  }
  return text;
}

std::optional<int> ParseDigits(std::string_view text) {
  if (text.empty()) return std::nullopt;
  int64_t value = 0;
  for (const char c : text) {
    if (c < '0' || c > '9') return std::nullopt;
    value = std::min<int64_t>(value * 10 + (c - '0'),
                              std::numeric_limits<int>::max());
  }
  return static_cast<int>(value);
}

std::string Suggestion(std::string_view word,
                       absl::Span<const std::string_view> candidates) {
  constexpr size_t kLongestCompared = 32;
  const std::string lower =
      absl::AsciiStrToLower(word.substr(0, kLongestCompared));
  std::string_view nearest;
  size_t best = word.size() > 4 ? 3 : 2;
  for (const std::string_view candidate : candidates) {
    if (const size_t distance = EditDistance(lower, candidate);
        distance < best) {
      best = distance;
      nearest = candidate;
    }
  }
  if (!nearest.empty())
    return absl::StrCat("; did you mean \"", nearest, "\"?");
  return absl::StrCat("; use one of ", absl::StrJoin(candidates, ", "));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < std::size(kUnits); ++unit) value /= 1024;
  return absl::StrFormat("%.1f %s", value, kUnits[unit]);
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"", 1},         {"b", 1},       {"kb", 1e3},     {"mb", 1e6},
      {"gb", 1e9},     {"tb", 1e12},   {"k", 0x1p10},   {"m", 0x1p20},
      {"g", 0x1p30},   {"t", 0x1p40},  {"kib", 0x1p10}, {"mib", 0x1p20},
      {"gib", 0x1p30}, {"tib", 0x1p40}};
  const std::string typed = absl::AsciiStrToLower(NormalizeTyped(text));
  const std::string_view size = Unquote(typed);
  const size_t digits =
      std::min(size.find_first_not_of("0123456789."), size.size());
  double number = 0;
  if (absl::SimpleAtod(size.substr(0, digits), &number)) {
    for (const auto& [unit, factor] : kUnits) {
      const double bytes = number * factor;
      if (unit == absl::StripAsciiWhitespace(size.substr(digits)) &&
          bytes >= 1 && bytes <= 0x1p50) {
        return std::llround(bytes);
      }
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(text),
      " is not a size from 1 B to 1024 TiB; write it like 8GiB or 512MiB"));
}

}  // namespace accel::internal

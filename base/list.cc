#include "accel/base/list.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "accel/base/text.h"

namespace accel::internal {
namespace {

constexpr int kMaxNesting = 8;

bool IsBracketed(std::string_view text) {
  if (text.size() < 2) return false;
  const std::string ends = {text.front(), text.back()};
  return ends == "[]" || ends == "()" || ends == "{}";
}

// Whether `word` continues `item`. "0 - 3" is a range; "0 -1" is two items.
bool Continues(std::string_view item, std::string_view word) {
  return absl::StrContains(":=-", item.back()) ||
         absl::StrContains(":=", word.front()) || word == "-";
}

}  // namespace

absl::StatusOr<TypedList> SplitTypedList(std::string_view text) {
  if (text.size() > kMaxInputBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is longer than ", kMaxInputBytes, " bytes"));
  }
  const std::string typed = NormalizeTyped(text);
  std::string_view body = Unquote(typed);
  TypedList list;
  for (int depth = 0; IsBracketed(body); ++depth) {
    if (depth == kMaxNesting) {
      return absl::InvalidArgumentError(
          absl::StrCat("brackets nest more than ", kMaxNesting, " deep"));
    }
    body = Unquote(body.substr(1, body.size() - 2));
    list.is_list = true;
  }
  if (body.find_first_of("[](){}") != std::string_view::npos) {
    return absl::InvalidArgumentError(
        "brackets must be one matching pair around the whole list, as in \"[0, "
        "1]\"");
  }
  for (const std::string_view field :
       absl::StrSplit(body, absl::ByAnyChar(",;"))) {
    const size_t first = list.items.size();
    for (const std::string_view word : absl::StrSplit(
             field, absl::ByAnyChar(" \t\n\r\v\f"), absl::SkipEmpty())) {
      if (list.items.size() > first && Continues(list.items.back(), word)) {
        list.items.back() += word;
      } else {
        list.items.emplace_back(word);
      }
    }
  }
  // In "'0','1'" the outer quotes were taken for one pair, so pairs are not
  // sought.
  for (std::string& item : list.items)
    std::erase_if(item, [](char c) { return c == '\'' || c == '"'; });
  std::erase(list.items, "");
  list.is_list |= list.items.size() > 1 ||
                  body.find_first_of(",;") != std::string_view::npos;
  return list;
}

}  // namespace accel::internal

#include "accel/base/uuid.h"

#include "absl/strings/str_format.h"

namespace accel::internal {

std::string FormatUuid(const UuidBytes& bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    absl::StrAppendFormat(&text, "%s%02x",
                          i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
                          bytes[i]);
  }
  return text;
}

}  // namespace accel::internal

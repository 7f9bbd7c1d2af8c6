#pragma once

#include <map>
#include <string_view>

namespace gallery {

// The main function of each file in programs/, by the file's name.
const std::map<std::string_view, int (*)(int, char**)>& Programs();

}  // namespace gallery

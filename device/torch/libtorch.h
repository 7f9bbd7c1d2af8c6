// Facts about the LibTorch in this process. Thread-safe.
#pragma once

#include <string>
#include <string_view>

namespace accel {

// "2.14.1".
std::string LibTorchVersion();

// The folder that holds its include/ and lib/.
std::string LibTorchRoot();

namespace internal {

// Whether it was built with an option such as "USE_CUDA".
bool LibTorchBuiltWith(std::string_view option);

}  // namespace internal
}  // namespace accel

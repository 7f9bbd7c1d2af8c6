// Just enough of a libtorch_cpu.so to be taken for another release.
#include <map>
#include <string>

namespace caffe2 {

const std::map<std::string, std::string>& GetBuildOptions() {
  static const std::map<std::string, std::string> options = {
      {"TORCH_VERSION", "2.9.0"}};
  return options;
}

}  // namespace caffe2

#include <map>
#include <string>

namespace caffe2 {
const std::map<std::string, std::string>& GetBuildOptions();
}

int main() { return static_cast<int>(caffe2::GetBuildOptions().size()) - 1; }

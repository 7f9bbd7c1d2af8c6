// Requests and masks with their right answers. They are tested both as pure
// functions and through probe on a simulated machine.
#pragma once

#include <string>
#include <vector>

#include "accel/device/environment.h"

namespace accel {

struct SelectionCase {
  std::string machine;
  std::string accelerator;
  std::string devices;
  std::string selected;
  // Part of the message, where the request fails.
  std::string error;
};

inline std::vector<SelectionCase> SelectionCases() {
  return {
      {"cuda=4", "auto", "auto", "cuda:0 cuda:1 cuda:2 cuda:3"},
      {"cuda=4", "cuda", "-1", "cuda:0 cuda:1 cuda:2 cuda:3"},
      {"cuda=2", "CUDA", "All", "cuda:0 cuda:1"},
      {"cuda=4", "cuda", "3", "cuda:0 cuda:1 cuda:2"},
      {"cuda=4", "cuda", "3,", "cuda:3"},
      {"cuda=4", "cuda", "[3]", "cuda:3"},
      {"cuda=4", "cuda", "3, 1", "cuda:3 cuda:1"},
      {"cuda=4", "cuda", "[0, 2]", "cuda:0 cuda:2"},
      {"cuda=4", "cuda", "(1,3)", "cuda:1 cuda:3"},
      {"cuda=4", "cuda", "1,,2", "cuda:1 cuda:2"},
      {"cuda=4", "cuda", "1-3", "cuda:1 cuda:2 cuda:3"},
      {"cuda=4", "cuda", "0 2", "cuda:0 cuda:2"},
      {"cuda=4", "cuda", "0;2", "cuda:0 cuda:2"},
      {"cuda=4", "cuda", "'0,1'", "cuda:0 cuda:1"},
      {"mlu=4", "mlu", "0，1", "mlu:0 mlu:1"},
      {"cuda=12", "cuda", "[10,11]", "cuda:10 cuda:11"},
      {"cuda=4", "auto", "cuda:2 cuda:3", "cuda:2 cuda:3"},
      {"cuda=4", "auto", "cuda", "cuda:0"},
      {"cuda=2,xpu=2", "auto", "xpu:1", "xpu:1"},
      {"cuda=4", "auto", "cpu", "cpu"},
      {"cuda=4", "cpu", "2", "cpu cpu"},
      {"cuda=1,xpu=2", "auto", "auto", "cuda:0"},
      {"xpu=1,mps=1", "gpu", "auto", "xpu:0"},
      {"rocm=2", "rocm", "-1", "cuda:0 cuda:1"},
      {"musa=2", "musa", "1,", "musa:1"},
      {"musa=2", "auto", "-1", "musa:0 musa:1"},
      {"mps=1", "mps", "0,", "mps:0"},
      {"cuda=4", "cuda", "0", "", "count of zero; for device 0 write \"0,\""},
      {"cuda=4", "cuda", "[]", "", "no devices are named"},
      {"cuda=4", "cuda", "0,0", "", "device 0 is named twice"},
      {"cuda=4", "cuda", "5", "", "5 asked for, 4 visible"},
      {"cuda=4", "cuda", "4,", "", "index 4 asked for, 4 visible"},
      {"cuda=4", "auto", "cuda:256", "", "index is out of range"},
      {"cuda=4", "cuda", "-2", "", "negative count"},
      {"cuda=4", "cuda", "0,-1", "", "negative index"},
      {"cuda=4", "cuda", "1.5", "", "not a whole number"},
      {"cuda=4", "cuda", "3-1", "", "runs backwards"},
      {"cuda=4", "cuda", "cpu", "", "contradicts the accelerator"},
      {"cuda=2,xpu=2", "auto", "cuda:0,xpu:0", "", "mixes vendors"},
      {"cuda=4", "cdua", "1", "",
       "unknown accelerator \"cdua\"; did you mean \"cuda\"?"},
      {"mps=1", "mps", "2", "", "2 asked for, 1 visible"},
      {"xpu=1", "cuda", "1", "", "cuda is unavailable: "},
      {"cuda=4", "cpu", "[3]", "", "cpu takes a count"},
  };
}

struct MaskCase {
  std::string machine;
  Environment::Variables variables;
  std::vector<int> physical_indices;
  bool warns = false;
};

inline std::vector<MaskCase> MaskCases() {
  constexpr bool kWarns = true;
  return {
      {"cuda=8", {}, {0, 1, 2, 3, 4, 5, 6, 7}},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", ""}}, {}},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", "NoDevFiles"}}, {}},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", "-1"}}, {}},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", "5,2"}}, {5, 2}},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", "0,1,8,2,3"}}, {0, 1}, kWarns},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", "0,1,2,3,0"}}, {}, kWarns},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", "0,,1"}}, {0}, kWarns},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", "1gpu2,2ampere"}}, {1, 2}},
      {"cuda=8", {{"CUDA_VISIBLE_DEVICES", "[0,1]"}}, {}, kWarns},
      {"rocm=8",
       {{"ROCR_VISIBLE_DEVICES", "6,7"}, {"HIP_VISIBLE_DEVICES", "1,0"}},
       {7, 6}},
      {"rocm=8",
       {{"ROCR_VISIBLE_DEVICES", "1"}, {"HIP_VISIBLE_DEVICES", "1"}},
       {},
       kWarns},
      {"rocm=8", {{"CUDA_VISIBLE_DEVICES", "1"}}, {1}},
      {"xpu=4", {{"ZE_AFFINITY_MASK", ""}}, {0, 1, 2, 3}},
      {"xpu=4", {{"ZE_AFFINITY_MASK", "3,1"}}, {1, 3}},
      {"xpu=4", {{"ONEAPI_DEVICE_SELECTOR", "level_zero:2"}}, {2}},
      {"mlu=4", {{"MLU_VISIBLE_DEVICES", "2,3"}}, {2, 3}},
      {"mlu=4",
       {{"CN_VISIBLE_DEVICES", "1"}, {"MLU_VISIBLE_DEVICES", "2"}},
       {1}},
      {"musa=4", {{"MUSA_VISIBLE_DEVICES", "3"}}, {3}},
      {"mps=1", {{"DISABLE_MPS", "1"}}, {}},
  };
}

}  // namespace accel

#include "accel/device/mask.h"

#include <map>

#include "absl/strings/str_cat.h"

#include "accel/testing/internal/status_matchers.h"
#include "accel/tests/cases.h"

namespace accel {
namespace {

using enum MaskDialect;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Inventory Devices(int count) {
  Inventory physical(std::in_place);
  for (int i = 0; i < count; ++i)
    physical->push_back({absl::StrCat("GPU-a", i, "f0-1111")});
  return physical;
}

std::vector<int> Physical(const Visibility& visibility) {
  std::vector<int> indices;
  indices.reserve(visibility.devices.size());
  for (const VisibleDevice& device : visibility.devices)
    indices.push_back(device.physical_index.value_or(-1));
  return indices;
}

std::vector<int> Under(MaskDialect dialect, const Environment& environment) {
  return Physical(ResolveMask(dialect, environment, Devices(8)));
}

std::vector<int> Cuda(const std::string& mask) {
  return Under(kCuda, {{"CUDA_VISIBLE_DEVICES", mask}});
}

TEST(ResolveMask, GivesEachCasesAnswer) {
  const std::map<std::string, MaskDialect> dialects = {
      {"cuda", kCuda}, {"rocm", kRocm}, {"xpu", kXpu},
      {"mps", kMps},   {"mlu", kMlu},   {"musa", kMusa}};
  for (const MaskCase& row : MaskCases()) {
    const size_t equals = row.machine.find('=');
    const Visibility found = ResolveMask(
        dialects.at(row.machine.substr(0, equals)), Environment(row.variables),
        Devices(std::stoi(row.machine.substr(equals + 1))));
    EXPECT_EQ(Physical(found), row.physical_indices)
        << DescribeMasks(found.masks);
    EXPECT_EQ(!found.warnings.empty(), row.warns) << DescribeMasks(found.masks);
  }
}

TEST(ResolveMask, ReadsIndicesAsCudaDoes) {
  EXPECT_THAT(Cuda("0,2,-1,1"), ElementsAre(0, 2));
  EXPECT_THAT(Cuda("2, +3, -0, 5"), ElementsAre(2, 3, 0, 5));
  EXPECT_THAT(Cuda("0,GPU-1"), ElementsAre(0));
  EXPECT_THAT(Cuda("0,1,"), ElementsAre(0, 1));
  for (const char* one : {"01", "1.5", "1 2", "1-3"})
    EXPECT_THAT(Cuda(one), ElementsAre(1));
  for (const char* none : {"all", "+", "-", "4294967296", "0,1,1"})
    EXPECT_THAT(Cuda(none), IsEmpty());
  EXPECT_THAT(ResolveMask(kCuda, {{"CUDA_VISIBLE_DEVICES", "0-3"}}).warnings,
              ElementsAre(HasSubstr("as just 0")));
}

TEST(ResolveMask, ReadsIdsAsCudaDoes) {
  EXPECT_THAT(Cuda("GPU-a3f0-1111,GPU-a1"), ElementsAre(3, 1));
  EXPECT_THAT(Cuda("GPU-a3, GPU-a1"), ElementsAre(3));
  EXPECT_THAT(Cuda("GPU-a3,GPU-a,GPU-a1"), ElementsAre(3));
  EXPECT_THAT(Cuda("GPU-a3,GPU-a3f"), IsEmpty());
  EXPECT_THAT(Cuda("MIG-x,MIG-y"), ElementsAre(-1, -1));
  EXPECT_THAT(Cuda("MIG-xy,MIG-x"), IsEmpty());
}

TEST(ResolveMask, ReadsEntriesAsRocrDoes) {
  const auto rocr = [](const char* mask) {
    return Under(kRocm, {{"ROCR_VISIBLE_DEVICES", mask}});
  };
  EXPECT_THAT(rocr("+1,0x2, 0X3 ,04,gpu-A5,-0"), ElementsAre(1, 2, 3, 4, 5, 0));
  for (const char* mask : {"1,08,2", "1,2x,3", "1,0x,2", "1,GPU-,2", "1,010,2"})
    EXPECT_THAT(rocr(mask), ElementsAre(1)) << mask;
}

TEST(MaskForChild, KeepsIntelsTiles) {
  const auto child = [](const Environment& parent, int index) {
    const auto changes = MaskForChild(ResolveMask(kXpu, parent), {index});
    return changes.ok() ? changes->at(0).value.value() : "refused";
  };
  EXPECT_EQ(child({{"ZE_AFFINITY_MASK", "1.0"}}, 0), "1.0");
  EXPECT_EQ(child({{"ZE_AFFINITY_MASK", "2,0.1"}}, 0), "0.1");
  EXPECT_EQ(child({{"ZE_AFFINITY_MASK", "0.1,0.0"}}, 0), "0.0,0.1");
  EXPECT_EQ(child({{"ZE_AFFINITY_MASK", "0.1,0"}}, 0), "0");
  EXPECT_EQ(child({{"ONEAPI_DEVICE_SELECTOR", "level_zero:2.0,2.1"}}, 1),
            "2.1");
  EXPECT_EQ(child({{"ZE_AFFINITY_MASK", "3"},
                   {"ONEAPI_DEVICE_SELECTOR", "level_zero:0.1"}},
                  0),
            "3.1");
}

TEST(ResolveMask, KeepsTheOtherDialectsApart) {
  EXPECT_THAT(Under(kRocm, {{"ROCR_VISIBLE_DEVICES", "1,GPU-a4,1,2"}}),
              ElementsAre(1, 4));
  EXPECT_THAT(Under(kRocm, {{"HIP_VISIBLE_DEVICES", "1,1,2,03,4"},
                            {"CUDA_VISIBLE_DEVICES", "7"}}),
              ElementsAre(1, 2));
  EXPECT_THAT(Under(kMlu, {{"CUDA_VISIBLE_DEVICES", " 2 ,+3"}}),
              ElementsAre(2));
  EXPECT_THAT(Under(kXpu, {{"ZE_AFFINITY_MASK", "5,9,2,5,0.1"},
                           {"ZE_FLAT_DEVICE_HIERARCHY", "FLAT"}}),
              ElementsAre(2, 5));
  EXPECT_THAT(Under(kXpu, {{"ZE_AFFINITY_MASK", "0.1"},
                           {"ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"}}),
              ElementsAre(0));
  EXPECT_THAT(
      Under(kXpu, {{"ZE_AFFINITY_MASK", "4,5,6"},
                   {"ONEAPI_DEVICE_SELECTOR", "level_zero:gpu;!level_zero:1"}}),
      ElementsAre(4, 6));
  EXPECT_THAT(Under(kXpu, {{"ONEAPI_DEVICE_SELECTOR", "opencl:*"}}), IsEmpty());
  EXPECT_EQ(Under(kMps, {{"DISABLE_MPS", "true"}}).size(), 8);
}

TEST(MaskForChild, ShowsTheChildExactlyThoseDevices) {
  const std::vector<std::pair<MaskDialect, Environment::Variables>> parents = {
      {kCuda, {}},
      {kCuda, {{"CUDA_VISIBLE_DEVICES", "4,5,6,7"}}},
      {kCuda, {{"CUDA_VISIBLE_DEVICES", "GPU-a7,GPU-a2,GPU-a1"}}},
      {kRocm, {{"CUDA_VISIBLE_DEVICES", "5,6,7"}}},
      {kRocm,
       {{"ROCR_VISIBLE_DEVICES", "4,5,6,7"}, {"HIP_VISIBLE_DEVICES", "3,1,0"}}},
      {kXpu,
       {{"ZE_AFFINITY_MASK", "2,4,6,7"},
        {"ONEAPI_DEVICE_SELECTOR", "level_zero:1,2,3"}}},
      {kXpu, {{"ONEAPI_DEVICE_SELECTOR", "level_zero:3,5,6"}}},
      {kMlu, {{"CN_VISIBLE_DEVICES", "3,2,1"}}},
      {kMusa, {{"MUSA_VISIBLE_DEVICES", "3,2,1"}}}};
  for (const auto& [dialect, variables] : parents) {
    const Visibility parent =
        ResolveMask(dialect, Environment(variables), Devices(8));
    const auto child_of = [&](const std::vector<int>& indices) {
      Environment::Variables child = variables;
      const std::vector<MaskVariable> changes =
          MaskForChild(parent, indices).value();
      for (const MaskVariable& change : changes) {
        child.erase(change.name);
        if (change.value) child[change.name] = *change.value;
      }
      return Under(dialect, Environment(child));
    };
    EXPECT_THAT(child_of({0, 2}),
                ElementsAre(Physical(parent)[0], Physical(parent)[2]))
        << DescribeMasks(parent.masks);
    EXPECT_THAT(child_of({}), IsEmpty()) << DescribeMasks(parent.masks);
  }
}

TEST(ResolveMask, DoesNotTakeAnMluUuidForAMistypedRange) {
  const Visibility visibility = ResolveMask(
      MaskDialect::kMlu,
      {{"MLU_VISIBLE_DEVICES", "1234abcd-0000-0000-0000-000000000000"}});
  EXPECT_EQ(visibility.devices.size(), 1);
  EXPECT_THAT(visibility.warnings, IsEmpty());
}

TEST(MaskForChild, RefusesToGuessAtAMaskThatWasTooLongToRead) {
  Visibility parent =
      ResolveMask(MaskDialect::kCuda,
                  {{"CUDA_VISIBLE_DEVICES", "2,3," + std::string(16384, 'x')}});
  EXPECT_THAT(parent.warnings, ElementsAre(HasSubstr("longer than 16384")));
  parent.devices = {{"0", "0"}, {"1", "1"}};  // As the runtime counts them.
  EXPECT_THAT(MaskForChild(parent, {0}), FailsWith("longer than 16384"));
}

TEST(MaskForChild, RefusesWhatCannotBeWritten) {
  const Visibility xpu = ResolveMask(kXpu, {}, Devices(2));
  EXPECT_THAT(MaskForChild(xpu, {1, 0}), FailsWith("cannot reorder"));
  EXPECT_THAT(MaskForChild(xpu, {2}), FailsWith("2 visible"));
  EXPECT_THAT(MaskForChild(xpu, {1, 1}), FailsWith("twice"));
}

}  // namespace
}  // namespace accel

#include "accel/sim/launch/settings.h"

#include <string>

#include "accel/testing/internal/status_matchers.h"

namespace accel::internal {
namespace {

TEST(Settings, CarryEveryOption) {
  const Device lost(DeviceType::kCuda, 1);
  const std::string odd_path = "/a \"b\"\n\xff.json";
  const Settings decoded =
      DecodeSettings(EncodeSettings({"cuda＝2",
                                     int64_t{1} << 40,
                                     {true, 3, true, lost, 5},
                                     odd_path}))
          .value();
  EXPECT_EQ(decoded.spec, "cuda＝2");
  EXPECT_EQ(decoded.memory_bytes, int64_t{1} << 40);
  EXPECT_TRUE(decoded.faults.fail_initialization);
  EXPECT_EQ(decoded.faults.fail_allocation, 3);
  EXPECT_TRUE(decoded.faults.refuse_pinning);
  EXPECT_EQ(decoded.faults.lose_device, lost);
  EXPECT_EQ(decoded.faults.lose_after, 5);
  EXPECT_EQ(decoded.trace_file, odd_path);
}

TEST(Settings, LeaveUnsetOptionsUnset) {
  const Settings decoded = DecodeSettings(EncodeSettings({"xpu"})).value();
  EXPECT_EQ(decoded.memory_bytes, std::nullopt);
  EXPECT_EQ(decoded.faults.lose_device, std::nullopt);
  EXPECT_EQ(decoded.trace_file, "");
}

TEST(Settings, RefuseTextThatSimulateDidNotWrite) {
  for (const char* text : {"", "cuda=2", "{}", "[1]"})
    EXPECT_THAT(DecodeSettings(text), FailsWith("ACCEL_SIM_SETTINGS")) << text;
}

}  // namespace
}  // namespace accel::internal

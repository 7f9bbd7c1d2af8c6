#include "accel/testing/mocks.h"

#include "accel/device/accel.h"

TEST(Placement, RankOneGetsTheSecondMlu) {
  accel::Registry registry(accel::Environment{{"LOCAL_RANK", "1"}});
  ASSERT_TRUE(
      accel::MockBackend(accel::DeviceType::kMlu, 2).RegisterIn(registry).ok());
  EXPECT_EQ(accel::SelectWorkerDevices({}, {}, registry)
                .value()
                .devices[0]
                .ToString(),
            "mlu:1");
}

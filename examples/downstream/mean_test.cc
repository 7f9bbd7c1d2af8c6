#include "ATen/ops/arange.h"
#include "stream/stream.h"

#include "accel/testing/sim.h"

// A missing wait would fail this test too.
TEST(StreamedMean, IsTheMeanOfAllBatches) {
  const accel::sim::ScopedMachine machine;
  EXPECT_EQ(StreamedMean(at::arange(101.0).split(10), machine.device()).value(),
            50);
}

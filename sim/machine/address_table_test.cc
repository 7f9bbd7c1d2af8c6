#include "accel/sim/machine/address_table.h"

#include <utility>

#include "gtest/gtest.h"

namespace accel::sim::internal {
namespace {

class Addresses : public ::testing::Test {
 protected:
  Addresses() {
    DevicePages::Pointer pages = DevicePages::Create(4096).value();
    base_ = pages->base();
    table_.AddSegment(
        {nullptr, DeviceSegment::Origin::kAllocated, At(0), At(4096)},
        std::move(pages), {1});
  }

  int64_t At(int64_t offset) const { return AddressOf(base_) + offset; }

  Values values_;
  AddressTable table_{values_};
  char* base_;
};

TEST_F(Addresses, LeadToTheirBlockOrElseTheirSegment) {
  table_.AddBlock({At(512), At(600)}, {2});
  EXPECT_EQ(table_.Find(base_ + 599)->range.begin, At(512));
  EXPECT_FALSE(table_.Find(base_ + 600)->is_block);
  EXPECT_FALSE(table_.Find(base_ + 4096));
  table_.RemoveBlock(At(512));
  EXPECT_EQ(table_.Find(base_ + 512)->range.begin, At(0));
}

TEST_F(Addresses, ArePoisonedOnceForEachAllocation) {
  table_.AddBlock({At(0), At(8)}, {2});
  EXPECT_EQ(std::exchange(*table_.BytesAt(base_), 5), '\xFF');
  EXPECT_EQ(*table_.BytesAt(base_), 5);
  table_.RemoveBlock(At(0));
  table_.AddBlock({At(0), At(8)}, {3});
  EXPECT_EQ(*table_.BytesAt(base_), '\xFF');
}

TEST_F(Addresses, TellAGraphOfReuseOnlyOutsideItsPool) {
  table_.AddBlock({At(0), At(8)}, {2});
  table_.AddBlock({At(8), At(16)}, {3}, /*is_of_graphs=*/true);
  const auto input = table_.Watch(At(0)), pooled = table_.Watch(At(8));
  table_.RemoveBlock(At(0));
  table_.RemoveBlock(At(8));
  table_.AddBlock({At(4), At(16)}, {4});
  EXPECT_TRUE(table_.Read(*input).successor);
  EXPECT_FALSE(table_.Read(*pooled).successor);
  table_.RemoveSegment(At(0));
  EXPECT_TRUE(table_.Read(*pooled).is_released);
}

}  // namespace
}  // namespace accel::sim::internal

#include "accel/stream/copy_policy.h"

#include "gtest/gtest.h"

namespace accel {
namespace {

using enum Capability;
using enum CopyMode;

struct Row {
  Capabilities capabilities;
  CopyMode pinned;
  CopyMode small_pageable_upload;
  CopyMode large_pageable_upload;
};

// Every combination of the three capabilities that bear on host copies.
constexpr Row kTable[] = {
    {{}, kBlocking, kBlocking, kBlocking},
    {{kPinnedMemory}, kBlocking, kBlocking, kBlocking},
    {{kAsyncPageableUploads}, kBlocking, kBlocking, kBlocking},
    {{kPinnedMemory, kAsyncPageableUploads}, kBlocking, kBlocking, kBlocking},
    {{kAsyncHostCopies}, kAsync, kBlocking, kBlocking},
    {{kAsyncHostCopies, kPinnedMemory}, kAsync, kBlocking, kStaged},
    {{kAsyncHostCopies, kAsyncPageableUploads}, kAsync, kAsync, kAsync},
    {{kAsyncHostCopies, kPinnedMemory, kAsyncPageableUploads},
     kAsync,
     kAsync,
     kStaged},
};

TEST(DecideCopy, FollowsTheWholeTable) {
  const CopyEnd pageable;
  const CopyEnd pinned{.pinned = true};
  for (const Row& row : kTable) {
    for (const int64_t bytes :
         {int64_t{0}, internal::kStagingThresholdBytes - 1,
          internal::kStagingThresholdBytes}) {
      SCOPED_TRACE(::testing::Message()
                   << "row " << &row - kTable << ", " << bytes << " bytes");
      const CopyEnd device{Device(DeviceType::kXpu, 0), false,
                           row.capabilities};
      const auto expect = [bytes](const CopyEnd& source, const CopyEnd& target,
                                  CopyMode mode) {
        const CopyDecision decision = DecideCopy(source, target, bytes);
        EXPECT_EQ(decision.mode, mode) << decision.reason;
        EXPECT_FALSE(decision.reason.empty());
      };
      expect(pageable, device,
             bytes < internal::kStagingThresholdBytes
                 ? row.small_pageable_upload
                 : row.large_pageable_upload);
      expect(device, pageable, kBlocking);
      expect(pinned, device, row.pinned);
      expect(device, pinned, row.pinned);
      expect(device, device, kAsync);
      expect(device, {Device(DeviceType::kXpu, 1)}, kBlocking);
      expect({device.device, false, row.capabilities.With(kAsyncPeerCopies)},
             {Device(DeviceType::kXpu, 1)}, kAsync);
      expect(device, {Device(DeviceType::kCuda, 0)}, kBlocking);
      for (const CopyEnd& source : {pageable, pinned}) {
        for (const CopyEnd& target : {pageable, pinned})
          expect(source, target, kBlocking);
      }
    }
  }
}

}  // namespace
}  // namespace accel

// How `simulate` and the simulator that it preloads talk to each other.
#pragma once

namespace accel::internal {

inline constexpr char kSpecVariable[] = "ACCEL_SIM_SPEC";
inline constexpr char kTraceVariable[] = "ACCEL_SIM_TRACE";
inline constexpr char kMemoryVariable[] = "ACCEL_SIM_MEMORY";
inline constexpr char kFailAllocationVariable[] = "ACCEL_SIM_FAIL_ALLOCATION";
inline constexpr char kFailInitializationVariable[] =
    "ACCEL_SIM_FAIL_INITIALIZATION";
inline constexpr char kRefusePinningVariable[] = "ACCEL_SIM_REFUSE_PINNING";
inline constexpr char kLoseDeviceVariable[] = "ACCEL_SIM_LOSE_DEVICE";
inline constexpr char kLoseAfterVariable[] = "ACCEL_SIM_LOSE_AFTER";

// A file to which each simulated process appends these bytes as things happen,
// so that the news outlives a crash and comes from any descendant.
inline constexpr char kNewsVariable[] = "ACCEL_SIM_NEWS";
inline constexpr char kStartedNews = 'S';
inline constexpr char kHazardNews = 'H';
inline constexpr char kFailureNews = 'F';

// As env and timeout have it, since programs seldom use it themselves.
inline constexpr int kRefusalStatus = 125;
inline constexpr int kHazardStatus = 66;

}  // namespace accel::internal

// Holds the table to LibTorch's dispatcher, so that a row cannot go stale.
#include "accel/sim/torch/operators/special_cases.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ATen/core/dispatch/Dispatcher.h"
#include "gtest/gtest.h"

namespace accel::sim::internal {
namespace {

using Op = c10::OperatorHandle;
using Claim = std::function<bool(const Op&)>;
using enum SpecialCase;

Claim Takes(const char* argument) {
  return [=](const Op& op) {
    return op.schema().argumentIndexWithName(argument).has_value();
  };
}
Claim IsTagged(at::Tag tag) {
  return [=](const Op& op) { return op.hasTag(tag); };
}
Claim IsFor(c10::DispatchKey key) {
  return [=](const Op& op) { return op.hasKernelForDispatchKey(key); };
}

TEST(SpecialCases, EachNamesAnOperatorThatItCanApplyTo) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  std::map<std::string, std::vector<Op>> overloads;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (const auto op = dispatcher.findSchema(name))
      overloads[name.name].push_back(*op);
  }
  const Claim is_on_cpu = IsFor(c10::DispatchKey::CPU);
  const Claim has_dynamic_shape = IsTagged(at::Tag::dynamic_output_shape);
  // What must hold of at least one overload.
  const std::map<SpecialCase, Claim> claims = {
      {kRunsWholeOnCpu, std::not_fn(is_on_cpu)},
      {kElementwise, std::not_fn(IsTagged(at::Tag::pointwise))},
      {kOverwrites, [](const Op& op) { return op.schema().is_mutable(); }},
      {kUpdatesRunningStatistics, Takes("running_mean")},
      {kTakesScalarOfAnyDevice,
       [](const Op& op) { return Takes("value")(op) || Takes("values")(op); }},
      {kIndexesSlices, Takes("dim")},
      {kIndexesElements, Takes("dim")},
      {kIndexesRows, Takes("indices")},
      {kIndexesFlat, Takes("index")},
      {kIndexesByList, Takes("indices")},
      {kWaitsForRange, Takes("min")},
      {kWaitsUnlessGivenSize, Takes("output_size")},
      {kMasksGiveShape, has_dynamic_shape},
      {kValuesGiveShape, std::not_fn(has_dynamic_shape)},
      {kLengthsGiveShape, has_dynamic_shape},
      {kOnlyAllocates, is_on_cpu},
      {kMakesTensorOfParts, is_on_cpu},
      {kServesSparse, IsFor(c10::DispatchKey::SparseCPU)},
  };
  for (int i = 0; i < static_cast<int>(kCount); ++i) {
    const SpecialCase special{i};
    EXPECT_FALSE(OperatorsOf(special).empty()) << "case " << i;
    const Claim claim = claims.contains(special)
                            ? claims.at(special)
                            : [](const Op&) { return true; };
    for (const std::string_view name : OperatorsOf(special)) {
      const std::string whole = "aten::" + std::string(name);
      EXPECT_TRUE(std::ranges::any_of(overloads[whole], claim))
          << whole << " in case " << i;
      EXPECT_TRUE(IsSpecial(whole, special));
    }
  }
}

TEST(SpecialCases, AreOnlyATens) {
  EXPECT_FALSE(IsSpecial("mine::mm", kSumsProducts));
}

}  // namespace
}  // namespace accel::sim::internal

// NCCL's element types, and arithmetic on arrays of them.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/types/span.h"

namespace accel::sim::internal::collectives {

// Both are numbered as NCCL numbers them.
enum DataType : int {
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16,
  kFloat8E4m3,
  kFloat8E5m2,
  kDataTypeCount
};
enum Reduction : int { kSum, kProduct, kMax, kMin, kAverage, kReductionCount };

// As LibTorch names it. It lives as long as the process.
const char* NameOf(DataType type);
std::string_view NameOf(Reduction reduction);
size_t SizeOf(DataType type);

// Combines the arrays in order, rounding at each step. They have one size.
void Reduce(Reduction reduction, DataType type,
            absl::Span<const std::string_view> arrays, char* result);

// Multiplies each element by the one at `factor`.
void Scale(DataType type, const char* factor, absl::Span<char> array);

}  // namespace accel::sim::internal::collectives

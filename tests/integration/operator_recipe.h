#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <random>
#include <regex>
#include <string>
#include <vector>

#include "ATen/ATen.h"
#include "ATen/core/function_schema.h"

namespace sweep {

inline constexpr int kRecipes = 60;

// One way of making up an operator's arguments from its schema. A recipe's
// number decides the values, which are the same on every device.
class Recipe {
 public:
  Recipe(int number, c10::Device device)
      : random_(number),
        device_(device),
        rank_(1 + number % 5),
        type_(number < 40   ? at::kFloat
              : number < 50 ? at::kLong
              : number < 55 ? at::kBool
                            : at::kComplexFloat) {}

  std::optional<c10::IValue> Make(const c10::Argument& argument) {
    const std::string& name = argument.name();
    // Sizes that must agree with the tensors' own.
    if (name == "N" || name == "C") return 2;
    if (name == "HxW") return 1 << std::max(rank_ - 2, 0);
    if (name == "group") return 1;
    if (name == "device") return device_;
    // Some convolutions trust it to be the weight's, and overrun the heap.
    has_weight_ |= name == "weight";
    if (name == "kernel_size" && has_weight_ && argument.N())
      return std::vector<int64_t>(*argument.N(), 2);
    if (argument.is_out() &&
        argument.type()->kind() == c10::TypeKind::TensorType)
      return at::empty({0},
                       at::device(device_).dtype(
                           Named(name, "ind|info|pivot") ? at::kLong : type_));
    if (argument.default_value()) return argument.default_value();
    return Make(argument.real_type(), name,
                argument.N().value_or(std::max(1, rank_ - Pick(3))));
  }

 private:
  static bool Named(const std::string& name, const std::string& pattern) {
    static std::map<std::string, std::regex> compiled;
    return std::regex_search(
        name, compiled.try_emplace(pattern, pattern).first->second);
  }

  int Pick(int count) { return static_cast<int>(random_() % count); }

  at::Tensor Tensor(const std::string& name) {
    const bool vector = Named(name,
                              "bias|running|saved_g|saved_norms|mean|invstd|"
                              "offsets|vec|lengths") ||
                        (Named(name, "ind|target|weight") && Pick(2) == 0);
    at::Tensor values = at::empty(std::vector<int64_t>(vector ? 1 : rank_, 2));
    for (int64_t i = 0; i < values.numel(); ++i)
      values.data_ptr<float>()[i] = static_cast<float>(1 + Pick(80)) / 100;
    if (Named(name, "ind|offsets") || (name == "target" && vector))
      return at::arange(values.numel())
          .remainder(2)
          .view(values.sizes())
          .to(device_);
    if (Named(name, "mask$|condition") || type_ == at::kBool)
      return (values > 0.4).to(device_);
    return (type_ == at::kLong ? values * 2 + 1 : values).to(type_).to(device_);
  }

  std::optional<c10::IValue> Make(const c10::TypePtr& type,
                                  const std::string& name, int length) {
    switch (type->kind()) {
      case c10::TypeKind::TensorType:
        return Tensor(name);
      case c10::TypeKind::OptionalType:
        return Pick(2) == 0 ? Make(type->containedType(0), name, length)
                                  .value_or(c10::IValue())
                            : c10::IValue();
      case c10::TypeKind::IntType:
      case c10::TypeKind::SymIntType:
        return Named(name, "dim|padding|mode|start|offset")   ? Pick(8) / 6
               : Named(name, "stride|dilation|groups|kernel") ? 1
               : Named(name, "size|shape")                    ? 2
                                                              : Pick(3);
      case c10::TypeKind::FloatType:
        return 0.5;
      case c10::TypeKind::NumberType:
        return 1 + Pick(2);
      case c10::TypeKind::BoolType:
        return Pick(2) == 0;
      case c10::TypeKind::ScalarTypeType:
        return type_;
      case c10::TypeKind::StringType:
        return name == "reduce" ? (Pick(2) == 0 ? "mean" : "add") : "floor";
      case c10::TypeKind::ListType: {
        const bool of_tensors =
            type->containedType(0)->isSubtypeOf(*c10::OptionalType::ofTensor());
        const bool of_sizes =
            type->containedType(0)->kind() == c10::TypeKind::SymIntType;
        c10::impl::GenericList list(of_sizes ? c10::IntType::get()
                                             : type->containedType(0));
        for (int i = 0; i < (of_tensors || Named(name, "dim") ? 1 : length);
             ++i) {
          const std::optional<c10::IValue> item =
              of_tensors ? std::optional<c10::IValue>(Tensor(name))
                         : Make(type->containedType(0), name, 1);
          if (!item) return std::nullopt;
          list.push_back(*item);
        }
        return list;
      }
      default:
        return std::nullopt;
    }
  }

  std::mt19937 random_;
  const c10::Device device_;
  const int rank_;
  const c10::ScalarType type_;
  bool has_weight_ = false;
};

}  // namespace sweep

#include "cc/algorithm/arithmetic.h"

#include <ATen/Version.h>

#include <variant>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"

namespace gradwire {

std::string ArithmeticOf(const Plan& plan) {
  const auto any = [&](const auto& test) {
    return absl::c_any_of(
        plan.tensors, [&](const Plan::Tensor& each) { return each.is_parameter() && test(each); });
  };
  if (any([](const Plan::Tensor& each) { return each.type == at::kDouble; })) {
    return absl::StrCat("float64 by ", __builtin_cpu_is("intel") ? "Intel's " : "",
                        at::get_cpu_capability());
  }
  if (any([](const Plan::Tensor& each) {
        return std::holds_alternative<Muon>(each.optimizer.algorithm);
      }))
    return absl::StrCat("Muon with", __builtin_cpu_supports("avx2") ? "" : "out", " AVX2");
  return "";
}

absl::Status CheckSameArithmetic(const Plan& plan, const std::string& other) {
  const std::string own = ArithmeticOf(plan);
  if (!plan.spec.two_copies() || own == other) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "two copies of a shard must have the same bits, but this process computes ", Quoted(own),
      " and another ", Quoted(other), ". Give the job one kind of processor"));
}

}  // namespace gradwire

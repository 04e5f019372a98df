#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "kernels/core/plan.h"

namespace aftermath {

// Each kernels/FAMILY/NAME/operator.cc defines `Operator aftermath::NAME::Describe()`.
struct Operator {
  std::string_view name;
  std::unique_ptr<Plan> (*read)(ArgumentReader& reader);
  // A small request, valid when the inputs that have no data are all zeros. Warms the operator up.
  Arguments (*sample)();
  // Sets the required inputs whose shapes depend on the parameters, so that those can be checked without a request.
  void (*fit_sample)(ArgumentReader& parameters, Arguments& inputs) = nullptr;
  const Schema* schema = nullptr;
  // Both devices give the same bits, so a front end may run a request on either.
  bool exact = false;

  // Throws if the request is wrong or past a limit. Reads no tensor's data, unless that decides an output's shape.
  [[nodiscard]] std::unique_ptr<Plan> MakePlan(const Arguments& arguments, const Target& target,
                                               const FetchInput& fetch = {}) const;
};

template <class ConcretePlan>
std::unique_ptr<Plan> ReadPlan(ArgumentReader& reader) {
  return std::make_unique<ConcretePlan>(reader);
}

std::span<const Operator> Operators();

// Throws if there is none of that name.
const Operator& FindOperator(std::string_view name);

}  // namespace aftermath

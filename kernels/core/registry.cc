#include "kernels/core/registry.h"

#include <algorithm>
#include <vector>

#include "kernels/core/fail.h"
#include "operator_list.h"

namespace aftermath {

#define AFTERMATH_DECLARE(name) \
  namespace name {              \
  Operator Describe();          \
  }
AFTERMATH_OPERATORS(AFTERMATH_DECLARE)

std::span<const Operator> Operators() {
#define AFTERMATH_DESCRIBE(name) name::Describe(),
  static const std::vector<Operator> operators = {AFTERMATH_OPERATORS(AFTERMATH_DESCRIBE)};
  return operators;
}

const Operator& FindOperator(std::string_view name) {
  const auto operators = Operators();
  const auto found = std::ranges::find(operators, name, &Operator::name);
  if (found == operators.end()) throw Invalid("there is no operator named {:.64}", name);
  return *found;
}

std::unique_ptr<Plan> Operator::MakePlan(const Arguments& arguments, const Target& target,
                                         const FetchInput& fetch) const {
  ArgumentReader reader(arguments, target, fetch);
  std::unique_ptr<Plan> plan = read(reader);
  plan->inputs_ = reader.Finish();
  return plan;
}

}  // namespace aftermath

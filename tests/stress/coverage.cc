// Fails when an operator is added to the product and not to the proofs. The soak takes its operators from the registry.

#include <fmt/ranges.h>

#include "kernels/core/registry.h"
#include "tests/stress/heavy_requests.h"
#include "tests/stress/proofs.h"

namespace aftermath::test {

void ProveCoverage(const Settings& /*settings*/, Verdict& verdict) {
  const auto check = [&](std::string_view file, const OperatorNames& covered) {
    std::vector<std::string_view> missing;
    for (const Operator& op : Operators()) {
      if (!covered.contains(std::string(op.name))) missing.push_back(op.name);
    }
    verdict.Check(missing.empty(), "{} has requests of {}", file,
                  missing.empty() ? "every operator" : fmt::format("all but {}", fmt::join(missing, ", ")));
  };
  OperatorNames heavy;
  for (const HeavyRequest& request : HeavyRequests()) heavy.insert(request.op);
  check("limits.cc", OperatorsPastLimits());
  check("growth.cc", OperatorsThatGrow());
  check("heavy_requests.cc", heavy);
}

}  // namespace aftermath::test

#include "kernels/core/tuning.h"

#include <algorithm>
#include <vector>

#include "kernels/core/fail.h"

namespace aftermath {
namespace {

std::vector<const Tunable*>& Registered() {
  static std::vector<const Tunable*> tunables;
  return tunables;
}

const Tunable& FindTunable(std::string_view name) {
  const auto found = std::ranges::find(Registered(), name, &Tunable::name);
  if (found == Registered().end()) throw Invalid("there is no tuning threshold named {:.64}", name);
  return **found;
}

}  // namespace

Tunable::Tunable(std::string_view name, int64_t value) : name_(name), value_(value) { Registered().push_back(this); }

std::span<const Tunable* const> Tunables() { return Registered(); }

TuningOverride::TuningOverride(std::string_view name, int64_t value) : TuningOverride(FindTunable(name), value) {}

}  // namespace aftermath

// What is fuzzed: the parsers, and each operator's plan and run. libFuzzer and the ordinary tests both drive these.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/limits.h"

namespace aftermath::fuzz {

// Low, so that every request is quick, and many reach one.
inline constexpr Limits kLimits{
    .request_bytes = 4 << 20, .iou_tests = 1 << 12, .samples = 1 << 20, .center_tests = 1 << 18};

struct FuzzTarget {
  std::string name;
  // Takes any bytes, and returns whether the product accepted them. Throws if it broke a promise.
  std::function<bool(std::string_view input)> run;
  std::function<std::vector<std::string>()> seeds;
};

inline void Require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

std::vector<FuzzTarget> CallTargets();
std::vector<FuzzTarget> FileTargets();
std::vector<FuzzTarget> OperatorTargets();

inline std::vector<FuzzTarget> AllTargets() {
  std::vector<FuzzTarget> all;
  for (const auto group : {CallTargets, FileTargets, OperatorTargets}) {
    for (FuzzTarget& target : group()) all.push_back(std::move(target));
  }
  return all;
}

}  // namespace aftermath::fuzz

// Forces each variant of a kernel, through the thresholds that choose between them.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "kernels/core/tuning.h"

namespace aftermath::test {

// Calls `check` with each threshold whose name starts with `prefix` at either extreme, and the others as usual.
template <class Check>
void AtEachExtreme(std::string_view prefix, const Check& check) {
  int thresholds = 0;
  for (const Tunable* tunable : Tunables()) {
    if (!tunable->name().starts_with(prefix)) continue;
    ++thresholds;
    for (const int64_t value : {0, 1 << 20}) {
      SCOPED_TRACE(std::string(tunable->name()) + " = " + std::to_string(value));
      const TuningOverride forced(*tunable, value);
      check();
    }
  }
  EXPECT_GT(thresholds, 0) << prefix;
}

}  // namespace aftermath::test

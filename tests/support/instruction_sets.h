#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace aftermath::test {

// Calls `check` once for each set of vector instructions that the CPU back end has and this machine can run.
template <class Check>
void OnEachInstructionSet(const Check& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace aftermath::test

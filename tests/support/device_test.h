// A fixture whose tests run on each device.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "kernels/core/error.h"
#include "kernels/core/limits.h"
#include "tests/support/tensor.h"

namespace aftermath::test {

// Why there is no usable GPU; empty if there is one.
const std::string& WhyNoGpu();

// Runs a request through the library. Memory is filled with junk first, so nothing may rely on what it held.
Tensors RunOn(Device device, const Request& request, const Limits& limits = {});

class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override;

  [[nodiscard]] Tensors Run(const Request& request) const { return RunOn(GetParam(), request, limits_); }

  // The message with which the request is refused. Fails the test if it is answered, or refused with another code.
  [[nodiscard]] std::string Refusal(const Request& request, ErrorCode code = ErrorCode::kInvalidArgument) const;

  Limits limits_;
};

std::string DeviceName(const testing::TestParamInfo<Device>& info);

// Gives Suite, a DeviceTest, the tests Devices/Suite.Name/Cpu and Devices/Suite.Name/Cuda.
#define AFTERMATH_ON_EACH_DEVICE(Suite)                                                                        \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values(aftermath::Device::kCpu, aftermath::Device::kCuda), \
                           aftermath::test::DeviceName)

}  // namespace aftermath::test

// Requests and a fixture that the tests of the real server share.
#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "kernels/core/fail.h"
#include "tests/server/caller.h"
#include "tests/support/device_test.h"
#include "tests/support/server_process.h"

namespace aftermath::test {

// Box 1 overlaps box 0, and goes.
inline constexpr const char* kThreeBoxes =
    "boxes { shape: [3,4] floats: [0,0,10,10, 1,1,10,10, 20,20,30,30] } "
    "scores { shape: [3] floats: [0.75, 0.5, 0.25] } iou_threshold: 0.5 ";
inline constexpr const char* kTwoKept = "indices { dtype: INT32 shape: [2] ints: [0, 2] }";

// A few bytes that stand for two square maps, all of one thing.
inline Message UniformMaps(int64_t side, const std::string& more = "") {
  const std::string map = fmt::format("{{ shape: [{0},{0}] runs {{ values: 7 lengths: {1} }} }}", side, side * side);
  return FromText("PanopticMerge", fmt::format("semantic {0} instance {0} thing_ids: 7 {1}", map, more));
}

// A batch whose first image has so many boxes, all overlapping and none enough, that no device finishes it in a test.
inline const Message& EndlessSuppression() {
  static const Message message = [] {
    constexpr int64_t kBoxes = 2'000'000;
    std::mt19937 random(1);
    std::vector<float> corners(4 * kBoxes);
    for (size_t i = 0; i < corners.size(); ++i)
      corners[i] = static_cast<float>(random() % 1000 + (i % 4 < 2 ? 0 : 1000));
    // With max_per_class no spatial index spares any pair.
    return FromRequest({"nms",
                        {{"boxes", Floats({kBoxes, 4}, corners)},
                         {"scores", Floats({kBoxes}, std::vector<float>(kBoxes, 1))},
                         {"box_counts", Integers({2}, {kBoxes - 1, 1})}},
                        {{"iou_threshold", 0.999}, {"max_per_class", kBoxes - 1}}});
  }();
  return message;
}

// The tests of a suite share one server for each device, which also shows that no request harms a later one.
class ServedTest : public DeviceTest {
 protected:
  static ServerProcess& server() { return Servers().try_emplace(GetParam(), GetParam()).first->second; }
  static Caller caller() { return Caller(server().address()); }

  static void TearDownTestSuite() {
    for (auto& [device, server] : Servers()) EXPECT_EQ(server.Stop(), 0) << server.process().err();
    Servers().clear();
  }

 private:
  static std::map<Device, ServerProcess>& Servers() {
    static std::map<Device, ServerProcess> servers;
    return servers;
  }
};

}  // namespace aftermath::test

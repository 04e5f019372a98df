// Suppresses the same boxes in this process, with and without fixed sizes, and through the server at argv[1].
#include <array>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <span>
#include <vector>

#include "client/client.h"
#include "kernels/core/fixed_size.h"
#include "kernels/core/runner.h"

namespace {

const std::vector<float> boxes = {0, 0, 10, 10, 1, 1, 10, 10, 20, 20, 30, 30};
const std::vector<float> scores = {0.8F, 0.9F, 0.7F};

void Print(const char* title, std::span<const int32_t> indices) {
  std::cout << title << " kept";
  for (const int32_t index : indices) std::cout << ' ' << index;
  std::cout << '\n';
}

void InThisProcess() {
  using aftermath::DType;
  aftermath::Runner runner({});
  const auto arguments = aftermath::Arguments()
                             .SetInput("boxes", {DType::kFp32, {3, 4}, boxes.data()})
                             .SetInput("scores", {DType::kFp32, {3}, scores.data()})
                             .Set("iou_threshold", 0.5);
  for (const aftermath::Result& result : runner.Run("nms", arguments)) {
    if (result.name == "indices") Print("kernels", result.As<int32_t>());
  }
}

void WithFixedSizes() {
  using aftermath::DType;
  constexpr int kRows = 5;
  const auto call =
      aftermath::FixedSizeCall::Nms({DType::kFp32, {3, 4}, boxes.data()}, {DType::kFp32, {3}, scores.data()},
                                    {.iou_threshold = 0.5F, .max_detections = kRows});
  std::vector<std::byte> workspace(call.workspace_bytes());
  alignas(16) int32_t count = 0;
  alignas(16) std::array<int32_t, kRows> indices{};
  auto status = aftermath::Status::kRefused;
  call.Enqueue({.counts = &count, .indices = indices.data()}, &status, workspace.data());
  if (status == aftermath::Status::kExact) Print("fixed size", std::span(indices).first(count));
}

void ThroughTheServer(const char* address) {
  using aftermath::client::Tensor;
  const aftermath::client::Client client(address, {.wait_for_server = true});
  const auto kept = client.Call(aftermath::client::Request("nms")
                                    .Set("boxes", Tensor({3, 4}, boxes))
                                    .Set("scores", Tensor({3}, scores))
                                    .Set("iou_threshold", 0.5));
  Print("client", kept["indices"].As<int32_t>());
}

}  // namespace

int main(int /*argc*/, char** argv) {
  InThisProcess();
  WithFixedSizes();
  ThroughTheServer(argv[1]);
}

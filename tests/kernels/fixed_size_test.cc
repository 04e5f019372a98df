// The form that never waits, through its public header, against the one that does.
#include "kernels/core/fixed_size.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>
#include <optional>

#include "kernels/runtime/stream.h"
#include "tests/support/device_test.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class FixedSize : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (on_gpu() && !IsSkipped()) stream_.emplace();
  }

  [[nodiscard]] static bool on_gpu() { return GetParam() == Device::kCuda; }
  [[nodiscard]] CUstream_st* stream() const { return stream_ ? stream_->context().stream : nullptr; }

  void Copy(void* to, const void* from, size_t bytes) const {
    if (!stream_) return static_cast<void>(bytes > 0 && std::memcpy(to, from, bytes) != nullptr);
    stream_->Copy(to, from, bytes);
    stream_->Wait();
  }

  // Full of junk, and alive until the test ends.
  template <class T = std::byte>
  T* Allocate(size_t bytes) {
    std::byte* data = blocks_.emplace_back((on_gpu() ? Memory::OnGpu : Memory::Host)(bytes + 1)).data();
    Copy(data, std::vector(bytes, std::byte{0xa5}).data(), bytes);
    return reinterpret_cast<T*>(data);
  }

  TensorView OnDevice(const Tensor& tensor, size_t offset = 0) {
    std::byte* data = Allocate(offset + tensor.bytes.size()) + offset;
    Copy(data, tensor.bytes.data(), tensor.bytes.size());
    return {tensor.dtype, tensor.shape, data, GetParam()};
  }

  Tensor Fetch(DType dtype, const Shape& shape, const void* data) const {
    Tensor tensor{dtype, shape, std::vector<std::byte>(TensorView{dtype, shape}.bytes())};
    Copy(tensor.bytes.data(), data, tensor.bytes.size());
    return tensor;
  }

  // The outputs, and "status". `offset` takes the inputs off their alignment.
  Tensors Enqueue(const Request& request, size_t offset = 0) {
    Arguments arguments = request.arguments();
    for (const auto& [name, tensor] : request.inputs) arguments.SetInput(name, OnDevice(tensor, offset));
    const FixedSizeCall call(request.op, arguments, GetParam());
    std::vector<void*> places;
    for (const auto& output : call.outputs()) places.push_back(Allocate(output.bytes()));
    auto* status = Allocate<Status>(sizeof(Status));
    call.Enqueue(places, status, Allocate(call.workspace_bytes() + 1) + 1, stream());
    Tensors outputs{{"status", Fetch(DType::kInt32, {}, status)}};
    for (size_t i = 0; i < places.size(); ++i) {
      const auto& [name, dtype, shape] = call.outputs()[i];
      outputs.emplace(name, Fetch(dtype, shape, places[i]));
    }
    return outputs;
  }

 private:
  std::optional<CudaStream> stream_;
  std::deque<Memory> blocks_;
};
AFTERMATH_ON_EACH_DEVICE(FixedSize);

Tensor StatusOf(Status status) { return Integers({}, {static_cast<int64_t>(status)}); }

// Gives each image's rows `rows_each` places.
Tensor Padded(const Tensor& packed, const std::vector<int64_t>& counts, int64_t rows_each) {
  std::vector<int64_t> sizes{std::ssize(counts), rows_each};
  sizes.insert(sizes.end(), packed.shape.sizes().begin() + 1, packed.shape.sizes().end());
  const int64_t row_bytes = Product(std::span(sizes).subspan(2)) * SizeOf(packed.dtype);
  Tensor padded{packed.dtype, Shape(sizes), {}};
  auto from = packed.bytes.begin();
  for (const int64_t count : counts) {
    padded.bytes.insert(padded.bytes.end(), from, from + count * row_bytes);
    padded.bytes.resize(padded.bytes.size() + (rows_each - count) * row_bytes);
    from += count * row_bytes;
  }
  return padded;
}

TEST_P(FixedSize, AnswersRandomRequestsAsTheFormThatWaits) {
  constexpr int64_t kRows = 7;
  Workloads workloads(5);
  for (size_t round = 0; round < 6; ++round) {
    for (Request request : workloads.SmallOfEach()) {
      const bool has_rows = request.op == "nms" || request.op == "detect";
      if (has_rows) request.parameters["max_detections"] = kRows;
      request.parameters.erase("with_segments");
      Tensors expected = Run(request);
      for (auto& [name, tensor] : expected) {
        if (has_rows && name != "counts") tensor = Padded(tensor, expected.at("counts").integers(), kRows);
      }
      expected.emplace("status", StatusOf(Status::kExact));
      EXPECT_EQ(Enqueue(request, round % 2 * 8), expected) << request.op;
    }
  }
}

TEST_P(FixedSize, TheTypedFormWritesOnlyWhatItIsGiven) {
  const TensorView head = OnDevice(Floats({1, 5, 3}, {10, 11, 50, 10, 10, 50, 8, 8, 4, 8, 8, 4, 0.5, 0.75, 0.3}));
  const Tensor sizes = Integers({1, 2}, {200, 200});
  DetectOptions options{.layout = "YOLOV8", .num_classes = 1, .max_detections = 3};
  options.more.SetInput("image_sizes", sizes.view()).Set("input_height", int64_t{100}).Set("input_width", int64_t{100});
  const auto call = FixedSizeCall::Detect(head, options);

  const PaddedDetections found{.counts = Allocate<int32_t>(4), .boxes = Allocate<float>(48)};
  auto* status = Allocate<Status>(sizeof(Status));
  call.Enqueue(found, status, Allocate(call.workspace_bytes()), stream());
  EXPECT_EQ(Fetch(DType::kInt32, {}, status), StatusOf(Status::kExact));
  EXPECT_EQ(Fetch(DType::kInt32, {1}, found.counts), Integers({1}, {2}));
  EXPECT_EQ(Fetch(DType::kFp32, {3, 4}, found.boxes), Floats({3, 4}, {14, 12, 30, 28, 96, 96, 104, 104, 0, 0, 0, 0}));
  EXPECT_THAT([&] { call.Enqueue(PaddedDetections{}, status, status, stream()); },
              ThrowsMessage<Error>(HasSubstr("counts: expected memory")));
}

TEST_P(FixedSize, TheTypedNmsTakesItsThresholds) {
  const TensorView boxes = OnDevice(Floats({3, 4}, {0, 0, 10, 10, 1, 1, 10, 10, 20, 20, 30, 30}));
  const TensorView scores = OnDevice(Floats({3}, {0.8F, 0.9F, 0.2F}));
  const auto call =
      FixedSizeCall::Nms(boxes, scores, {.iou_threshold = 0.5F, .max_detections = 2, .score_threshold = 0.3F});
  const PaddedDetections found{.counts = Allocate<int32_t>(4), .indices = Allocate<int32_t>(8)};
  call.Enqueue(found, Allocate<Status>(sizeof(Status)), Allocate(call.workspace_bytes()), stream());
  EXPECT_EQ(Fetch(DType::kInt32, {1}, found.counts), Integers({1}, {1}));
  EXPECT_EQ(Fetch(DType::kInt32, {2}, found.indices), Integers({2}, {1, 0}));
}

TEST_P(FixedSize, WrongDataInvalidatesEveryCount) {
  const Tensors outputs =
      Enqueue({"nms",
               {{"boxes", Floats({2, 1, 4}, {0, 0, 1, 1, 0, 0, 1, 1})}, {"scores", Floats({2, 1}, {1, NAN})}},
               {{"iou_threshold", 0.5}, {"max_detections", int64_t{1}}}});
  EXPECT_EQ(outputs.at("status"), StatusOf(Status::kRefused));
  EXPECT_EQ(outputs.at("counts"), Integers({2}, {-1, -1}));
}

TEST_P(FixedSize, DataThatOutgrowsThePlanIsAnOverflow) {
  constexpr int64_t kSide = 400;
  std::vector<int64_t> ids(kSide * kSide);
  std::iota(ids.begin(), ids.end(), 0);
  const Request request{"panoptic_merge",
                        {{"semantic", Integers({kSide, kSide}, std::vector<int64_t>(ids.size(), 1))},
                         {"instance", Integers({kSide, kSide}, ids)}},
                        {{"thing_ids", std::vector<int64_t>{1}}, {"label_divisor", int64_t{1'000'000}}}};
  EXPECT_EQ(Enqueue(request).at("status"), StatusOf(Status::kOverflow));
  EXPECT_EQ(Run(request).at("panoptic").integers().back(), 1'000'000 + kSide * kSide);
}

}  // namespace
}  // namespace aftermath::test

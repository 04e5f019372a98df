// The form of an operator that never waits. Its outputs have sizes that follow from the shapes and parameters alone, it
// allocates nothing, and it only enqueues kernels on the caller's stream, so a CUDA graph can capture it.
//
//   const auto call = FixedSizeCall::Detect(head, {.layout = "YOLOV8", .num_classes = 80, .max_detections = 100});
//   // Allocate call.workspace_bytes() and each of call.outputs(), once.
//   call.Enqueue({counts, boxes, scores, classes, indices}, status, workspace, stream);
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernels/core/arguments.h"
#include "kernels/core/cpu_context.h"
#include "kernels/core/error.h"

struct CUstream_st;

namespace aftermath {

// What a call leaves on its device. Unless it is kExact, every count is -1 and no other output means anything.
enum class Status : int32_t {
  kExact = 0,
  // The data is wrong, as a NaN score is, or asks for work past a limit. The form that waits names the cause.
  kRefused = 1,
  // The data needs more memory or more passes than were planned. The form that waits answers it.
  kOverflow = 2,
};

// Where `detect` and `nms` write the detections of N images, each padded with zeros to K = `max_detections` rows.
// Any but `counts` may be null, and is then not written.
struct PaddedDetections {
  int32_t* counts = nullptr;        // [N]
  float* boxes = nullptr;           // [N,K,4]
  float* scores = nullptr;          // [N,K]
  int32_t* classes = nullptr;       // [N,K]
  int32_t* indices = nullptr;       // [N,K]
  float* extras = nullptr;          // [N,K,E]
  float* oriented_boxes = nullptr;  // [N,K,5]
  float* keypoints = nullptr;       // [N,K,P,2 or 3]
};

// What is left out has the operator's default. `more` takes any other input or parameter, by its name in the API.
struct DetectOptions {
  std::string layout;
  int num_classes = 0;
  std::optional<float> score_threshold{};
  std::optional<float> iou_threshold{};
  std::optional<int> max_detections{};
  Arguments more{};
};

struct NmsOptions {
  float iou_threshold;
  int max_detections;
  std::optional<float> score_threshold{};
  Arguments more{};
};

// Planning reads no data, and takes a few microseconds. The inputs' memory must stay where it is for as long as the
// call, or a graph that captured it, is used. Every method throws an Error that names what is wrong.
class FixedSizeCall {
 public:
  struct Output {
    std::string_view name;
    DType dtype;
    Shape shape;

    [[nodiscard]] size_t bytes() const { return TensorView{dtype, shape}.bytes(); }
  };

  // These two run on the device of their first tensor.
  static FixedSizeCall Detect(const TensorView& head, const DetectOptions& options, const Limits& limits = {});
  static FixedSizeCall Nms(const TensorView& boxes, const TensorView& scores, const NmsOptions& options,
                           const Limits& limits = {});
  // Any operator, by its name. Refuses arguments that ask for masks or segments, whose sizes depend on the data.
  FixedSizeCall(std::string_view name, const Arguments& arguments, Device device, const Limits& limits = {});

  FixedSizeCall(FixedSizeCall&& other) noexcept;
  FixedSizeCall& operator=(FixedSizeCall&& other) noexcept;
  ~FixedSizeCall();

  [[nodiscard]] std::span<const Output> outputs() const;
  // The workspace needs no alignment or initial contents, and serves one call at a time.
  [[nodiscard]] size_t workspace_bytes() const;

  // `outputs` is parallel to outputs(), each on a 16-byte boundary. All pointers are to the memory of the call's
  // device, and a GPU must be the calling thread's. Inputs of up to 64 KiB may lie on the host; they are read before
  // this returns. On the CPU, the work is done on the calling thread before this returns.
  void Enqueue(std::span<void* const> outputs, Status* status, void* workspace, CUstream_st* stream = nullptr,
               const Checkpoint& checkpoint = {}) const;
  void Enqueue(const PaddedDetections& detections, Status* status, void* workspace,
               CUstream_st* stream = nullptr) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace aftermath

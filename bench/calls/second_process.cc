#include "bench/calls/second_process.h"

#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <optional>

#include "kernels/core/runner.h"
#include "kernels/runtime/gpu.h"
#include "kernels/runtime/stream.h"
#include "server/pipeline/regions/file_region.h"
#include "server/pipeline/regions/gpu_memory.h"

namespace aftermath::bench {
namespace {

// The start of the file. A head in host memory follows it.
struct Mailbox {
  std::atomic<uint32_t> asked;
  std::atomic<uint32_t> answered;
  uint32_t images;
  uint32_t head_is_on_gpu;
  uint32_t runs_on_gpu;
  uint32_t row_count;
  std::array<char, 64> cuda_handle;
  std::array<std::array<float, 7>, 8192> rows;  // x1, y1, x2, y2, score, class and image.
};

void WriteRows(const std::vector<Result>& results, Mailbox& mailbox) {
  const auto named = [&](std::string_view name) { return *std::ranges::find(results, name, &Result::name); };
  const auto boxes = named("boxes").As<float>();
  const auto scores = named("scores").As<float>();
  const auto classes = named("classes").As<int32_t>();
  size_t row = 0;
  for (float image = 0; const int32_t count : named("counts").As<int32_t>()) {
    for (const size_t end = row + count; row < end; ++row) {
      const auto box = boxes.subspan(4 * row);
      mailbox.rows.at(row) = {box[0], box[1], box[2], box[3], scores[row], static_cast<float>(classes[row]), image};
    }
    ++image;
  }
  mailbox.row_count = row;
}

}  // namespace

void SpinAsSecondProcess(const std::string& mailbox_path) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const std::filesystem::path path = mailbox_path;
  const auto file = server::MapFile(path.parent_path(), path.filename(), {}, INT64_MAX, /*pin=*/false);
  Mailbox& mailbox = *reinterpret_cast<Mailbox*>(file->bytes().data());
  TensorView head{DType::kFp32, {mailbox.images, 84, 8400}, file->bytes().subspan(sizeof(Mailbox)).data()};

  std::unique_ptr<server::Region> on_gpu;
  std::optional<CudaStream> stream;
  Memory copy;
  if (mailbox.head_is_on_gpu != 0) {
    OpenGpu(0);
    PreferSmallFetches();
    on_gpu = server::OpenCudaHandle({mailbox.cuda_handle.data(), mailbox.cuda_handle.size()}, {}, 0);
    if (mailbox.runs_on_gpu != 0) {
      head = {head.dtype, head.shape, on_gpu->bytes().data(), Device::kCuda};
    } else {
      stream.emplace();
      copy = Memory::Pinned(head.bytes());
      head.data = copy.data();
    }
  }
  Runner runner({head.location, Limits(), /*threads=*/1});
  Arguments arguments;
  arguments.SetInput("head", head).Set("layout", std::string("YOLOV8")).Set("num_classes", int64_t{80});
  arguments.Set("score_threshold", 0.25).Set("iou_threshold", 0.45);

  while (true) {
    const uint32_t asked = mailbox.asked;
    if (asked == mailbox.answered) continue;
    if (stream) {
      stream->Copy(copy.data(), on_gpu->bytes().data(), head.bytes());
      stream->Wait();
    }
    WriteRows(runner.Run("detect", arguments), mailbox);
    mailbox.answered = asked;
  }
}

}  // namespace aftermath::bench

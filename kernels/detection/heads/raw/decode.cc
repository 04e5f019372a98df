// Decodes a raw head on the CPU: a scan of its tiles, and then a pass over each image's candidates.
#include "kernels/detection/heads/raw/decode.h"

#include <algorithm>
#include <numeric>

#include "kernels/detection/heads/logit_check.h"
#include "kernels/detection/heads/raw/candidates.h"
#include "kernels/detection/heads/raw/scan_simd.h"

namespace aftermath::detection {
namespace {

// Fewer candidates than this are not worth waking another thread for.
constexpr int64_t kCandidatesPerTask = 2048;

void Select(const Task& task, const RawScores& scores, float* class_buffers, const CpuContext& context) {
  const int64_t anchors = int64_t{task.images} * scores.anchors;
  if (anchors == 0) return;
  for (int image = 0; image < task.images && scores.has_logits(); ++image) CheckLogits(task, scores, image);

  // A tile of very many classes is shorter, so that no task takes long.
  const int tile_cells =
      std::clamp(kScoresPerTask / scores.channels, 1, kMaxTileCells / SizeOf(scores.gated().parts[0].values.dtype));
  const int tiles_per_image = scores.TilesPerImage(tile_cells);
  const int64_t tiles = int64_t{task.images} * tiles_per_image;
  const int64_t parts = std::min(tiles, CeilDiv(anchors * scores.channels, kScoresPerTask));
  context.ForEach(parts, [&](int64_t part, int thread) {
    Appender appender(task);
    for (int64_t i = part * tiles / parts; i < (part + 1) * tiles / parts; ++i) {
      const auto image = static_cast<int>(i / tiles_per_image);
      SelectInTile(task, scores, scores.TileAt(image, static_cast<int>(i % tiles_per_image), tile_cells),
                   class_buffers + thread * ClassBufferSize(scores), appender);
    }
  });
}

}  // namespace

void DecodeOnCpu(const Task& task, const RawScores& scores, const RawBoxes& boxes, float* class_buffers,
                 const CpuContext& context) {
  Select(WithoutBoxes(task), scores, class_buffers, context);
  const int64_t candidates = std::reduce(task.candidate_counts, task.candidate_counts + task.images, int64_t{0});
  const int64_t parts = std::min<int64_t>(task.images, 1 + candidates / kCandidatesPerTask);
  context.ForEach(parts, [&](int64_t part, int /*thread*/) {
    LevelSelection selection;
    for (int64_t image = part; image < task.images; image += parts) {
      ImageCandidates<OneThread, Checkpoints>(task, boxes, static_cast<int>(image), selection, Checkpoints(context))
          .Finish();
    }
  });
}

void DequantiseOnCpu(AnyArray from, Quantisation quantisation, float* to, int64_t size) {
  VisitElements(from, [&](const auto* values) {
    std::transform(values, values + size, to, [quantisation](auto element) { return quantisation.Value(element); });
  });
}

}  // namespace aftermath::detection

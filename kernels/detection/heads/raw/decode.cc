// Decodes a raw head on the CPU: a scan of its tiles, and then a pass over each image's candidates.
#include "kernels/detection/heads/raw/decode.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/detection/heads/gates.h"
#include "kernels/detection/heads/logit_check.h"
#include "kernels/detection/heads/raw/candidates.h"
#include "kernels/detection/heads/raw/scan_simd.h"

namespace aftermath::detection {
namespace {

// Fewer candidates than this are not worth waking another thread for.
constexpr int64_t kCandidatesPerTask = 2048;

// Only a level's best `top_k` go on, so once that many have been seen, the lowest of them is the threshold for the rest
// of the level. A region proposal network has no other, and would make a candidate of every anchor.
class RisingThreshold {
 public:
  RisingThreshold(const RawScores& scores, int top_k) : given_(scores), top_k_(top_k) {}

  // The gates for the tile, whose candidates' scores `output` then reports here.
  const RawScores& Prepare(const ScanTile& tile, ScanOutput& output) {
    const Place place = PlaceOf(tile, 0);
    if (place != PlaceOf(tile, tile.cells - 1)) {
      output.scores = nullptr;
      return given_;
    }
    output.scores = &best_;
    if (std::exchange(place_, place) != place) {
      best_.clear();
      raised_.reset();
    } else if (std::ssize(best_) > top_k_ + int64_t{top_k_} / 2) {
      std::ranges::nth_element(best_, best_.begin() + top_k_ - 1, std::greater());
      best_.resize(top_k_);
      SetGates(raised_.emplace(given_), best_.back());
    }
    return raised_ ? *raised_ : given_;
  }

 private:
  using Place = std::pair<int, int>;  // An image and a level.

  [[nodiscard]] Place PlaceOf(const ScanTile& tile, int cell) const {
    return {tile.image, given_.levels.Of(given_.AnchorOf(tile, cell).index)};
  }

  const RawScores& given_;
  const int top_k_;
  Place place_{-1, -1};
  std::vector<float> best_;
  std::optional<RawScores> raised_;
};

// Where a candidate has more than its score checked, leaving it out could hide a fault that the GPU reports.
bool MayRaiseThreshold(const Task& task, const RawScores& scores, const RawBoxes& boxes) {
  return boxes.level_top_k != kNoLimit && !boxes.checks_pixels && !task.source.anchors && !scores.objectness &&
         scores.scoring != Scoring::kChosenClass;
}

void Select(const Task& task, const RawScores& scores, const RawBoxes& boxes, float* class_buffers,
            const CpuContext& context) {
  const int64_t anchors = int64_t{task.images} * scores.anchors;
  if (anchors == 0) return;
  for (int image = 0; image < task.images && scores.has_logits(); ++image) CheckLogits(task, scores, image);

  // A tile of very many classes is shorter, so that no task takes long.
  const int tile_cells =
      std::clamp(kScoresPerTask / scores.channels, 1, kMaxTileCells / SizeOf(scores.gated().parts[0].values.dtype));
  const int tiles_per_image = scores.TilesPerImage(tile_cells);
  const int64_t tiles = int64_t{task.images} * tiles_per_image;
  const int64_t parts = std::min(tiles, CeilDiv(anchors * scores.channels, kScoresPerTask));
  const bool rises = MayRaiseThreshold(task, scores, boxes);
  context.ForEach(parts, [&](int64_t part, int thread) {
    ScanOutput output{class_buffers + thread * ClassBufferSize(scores), Appender(task)};
    RisingThreshold rising(scores, boxes.level_top_k);
    for (int64_t i = part * tiles / parts; i < (part + 1) * tiles / parts; ++i) {
      const auto image = static_cast<int>(i / tiles_per_image);
      const ScanTile tile = scores.TileAt(image, static_cast<int>(i % tiles_per_image), tile_cells);
      SelectInTile(task, rises ? rising.Prepare(tile, output) : scores, tile, output);
    }
  });
}

}  // namespace

void DecodeOnCpu(const Task& task, const RawScores& scores, const RawBoxes& boxes, float* class_buffers,
                 const CpuContext& context) {
  Select(WithoutBoxes(task), scores, boxes, class_buffers, context);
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

// The plan for a head of floats that the later stages read where it lies.
#include "kernels/core/fail.h"
#include "kernels/detection/detect/plan.h"
#include "kernels/detection/heads/decode.h"
#include "kernels/detection/heads/gates.h"

namespace aftermath::detection {
namespace {

class PlainPlan final : public DetectPlan {
 public:
  PlainPlan(ArgumentReader& reader, const HeadInputs& inputs) : DetectPlan(reader) {
    head_.scoring = layout().scoring;
    head_.activation = choices().activation;
    head_.classes = choices().classes;
    head_.first_class = layout().first_class_channel();
    head_.multi_label = choices().multi_label;

    Tensors tensors;
    tensors.scores = static_cast<const Input&>(inputs.head[0]);
    tensors.extras = choices().extras;
    ReadHead(tensors.scores.shape, *tensors.extras);
    Problem problem;
    problem.images = static_cast<int>(tensors.scores.shape.rank() == 3 ? tensors.scores.shape[0] : 1);
    problem.boxes = head_.anchors;
    problem.classes = head_.classes;

    tensors.boxes = tensors.scores;
    tensors.source.boxes = tensors.extras->rows;
    if (layout().separate_boxes) {
      tensors.boxes = inputs.boxes.empty() ? Input{} : static_cast<const Input&>(inputs.boxes[0]);
      CheckPerImage(tensors.boxes, {problem.images, head_.anchors, 4});
      tensors.source.boxes = {{}, static_cast<int>(Product({head_.anchors, 4})), 4, 0, 1};
    }
    if (layout().regression != Regression::kNone) tensors.source.decoder.coding = BoxCoding::kGridOffsets;
    tensors.source.format = choices().box_format;
    tensors.source.angle_column = head_.channels - 1;
    ConfigureHead(reader, problem, tensors);

    head_.size = static_cast<int>(tensors.scores.shape.elements());
    const float min_score = settings().filter().min_score;
    head_.valid = head_.has_logits() ? ValueRange{} : kProbabilities;
    head_.min_value = head_.has_logits() ? MinLogit(min_score) : min_score;
    head_.skipped = SkippedBelow(head_.valid.lowest, head_.min_value);
    CheckAnchors();
    if (problem.images == 0) head_.anchors = 0;  // No limit has bounded them, and they are rounded up in 32 bits.
  }

 private:
  void ReadHead(const Shape& shape, Extras& extras) {
    extras.first_column = layout().FirstExtraChannel(head_.classes);
    head_.channels = extras.first_column + extras.count;
    if (shape.rank() != 2 && shape.rank() != 3) {
      throw Invalid("head: got shape {}; expected 3 axes, or 2 for one image{}", shape, ReadingsOf(shape));
    }
    if (shape[-1] != head_.channels && shape[-2] != head_.channels) {
      throw Invalid(
          "head: got shape {}, whose last axes have sizes {} and {}; expected one to be {}, which is {}{} + "
          "extra_channels{}",
          shape, shape[-2], shape[-1], head_.channels, layout().FirstExtraChannel(0),
          head_.scoring == Scoring::kChosenClass ? "" : " + num_classes", ReadingsOf(shape));
    }
    head_.channels_last = layout().channels_first ? shape[-2] != head_.channels : shape[-1] == head_.channels;
    head_.anchors = static_cast<int>(shape[head_.channels_last ? -2 : -1]);
    extras.rows = {{},
                   static_cast<int>(Product({head_.anchors, head_.channels})),
                   head_.channels_last ? head_.channels : 1,
                   0,
                   head_.channel_stride()};
  }

  void CheckAnchors() {
    head_.highest_anchor = INT32_MAX;
    const BoxDecoder& grids = tensors().source.decoder;
    if (grids.coding != BoxCoding::kGridOffsets) return;
    head_.highest_anchor = static_cast<int>(std::min<int64_t>(grids.GridAnchors() - 1, INT32_MAX));
    if (!tensors().anchors && tensors().scores.shape.elements() > 0 && head_.anchors != grids.GridAnchors()) {
      throw Invalid(
          "head: got {} anchors; expected {} for an input of height {} and width {}, unless strides are given",
          head_.anchors, grids.GridAnchors(), grids.input_height, grids.input_width);
    }
  }

  [[nodiscard]] std::string ReadingsOf(const Shape& shape) const {
    return UsualReadings(shape, /*is_level=*/false, head_.classes, layout().separate_boxes);
  }
  [[nodiscard]] std::string Readings() const override { return ReadingsOf(tensors().scores.shape); }
  [[nodiscard]] int highest_anchor() const override { return head_.highest_anchor; }
  [[nodiscard]] std::string QuoteScore(const Fault& fault, const QuoteElement& quote) const override {
    return quote(tensors().scores, fault.position);
  }

  [[nodiscard]] Head BindHead(const Buffers& buffers) const {
    Head head = head_;
    head.values = buffers[tensors().scores];
    return head;
  }

  void SelectOnCpu(const Task& task, const Buffers& buffers, int* /*first_box*/,
                   const CpuContext& context) const override {
    DecodeOnCpu(task, BindHead(buffers), context);
  }

  void EnqueueSelection(const Task& task, const Buffers& buffers, int* /*first_box*/,
                        const CudaContext& context) const override {
    if constexpr (kCudaBuild) EnqueueDecode(task, BindHead(buffers), context);
  }

  Head head_{};
};

}  // namespace

std::unique_ptr<Plan> PlanPlainHead(ArgumentReader& reader, const HeadInputs& inputs) {
  return std::make_unique<PlainPlan>(reader, inputs);
}

}  // namespace aftermath::detection

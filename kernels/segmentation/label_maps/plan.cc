#include "kernels/segmentation/label_maps/plan.h"

#include <array>

#include "kernels/core/fail.h"
#include "kernels/segmentation/label_maps/cpu/paint.h"
#include "kernels/segmentation/label_maps/gpu/paint.h"

namespace aftermath::label_maps {
namespace {

constexpr int64_t kMaxPerImage = int64_t{1} << 30;  // Pixels, and elements of the small maps.

}  // namespace

ContestPlan::ContestPlan(ArgumentReader& reader, const ContestFields& fields)
    : Plan(reader.target()),
      fields_(fields),
      maps_input_(reader.Read(fields.maps)),
      class_logits_(reader.Read(fields.class_logits)) {
  const bool channels_last = reader.Read(fields.channels_last);
  const Shape& shape = maps_input_.shape;
  const char channel = has_queries() ? 'Q' : 'C';
  const std::string layout = channels_last ? fmt::format("[N,h,w,{}]", channel) : fmt::format("[N,{},h,w]", channel);
  if (shape.rank() != 4) throw Invalid("{}: got shape {}; expected {}", maps_input_.name, shape, layout);
  const auto size = [&](int first, int last) { return static_cast<int>(shape[channels_last ? last : first]); };
  maps_ = {{nullptr, maps_input_.dtype}, size(1, 3), size(2, 1), size(3, 2), channels_last};
  if (Min(maps_.height, maps_.width) < 1 || Max(maps_.height, maps_.width) > BatchPlacement::kMaxSize) {
    throw Invalid("{}: got shape {}; expected {} with h and w from 1 to {}", maps_input_.name, shape, layout,
                  BatchPlacement::kMaxSize);
  }
  if (maps_.channels > kMaxChannels || (maps_.channels == 0 && !has_queries())) {
    throw Invalid("{}: got shape {}; expected {} with {} from 1 to {}", maps_input_.name, shape, layout, channel,
                  kMaxChannels);
  }
  reader.CheckImages(maps_input_, shape[0]);
  images_ = static_cast<int>(shape[0]);
  ReadClasses();

  placement_ =
      PlacementArguments(reader, fields.placement, {.images = images_, .default_resize = {}, .in_fractions = true});
  canvas_ = CanvasArguments(reader, fields.canvas, placement_.sizes());
  if (canvas_.get().pixels() > kMaxPerImage) {
    throw Exhausted("image_sizes: maps of {} by {} are past the limit of {} pixels for an image", canvas_.get().height,
                    canvas_.get().width, kMaxPerImage);
  }
  CheckCells(maps_.channels);
}

void ContestPlan::ReadClasses() {
  classes_ = maps_.channels;
  if (!has_queries()) return;
  const Shape& shape = class_logits_.shape;
  if (shape.rank() != 3 || shape[0] != images_ || shape[1] != maps_.channels) {
    throw Invalid("class_logits: got shape {}; expected [{},{},C+1], to go with {} of shape {}", shape, images_,
                  maps_.channels, maps_input_.name, maps_input_.shape);
  }
  if (shape[2] < 2 || shape[2] > kMaxChannels + 1) {
    throw Invalid("class_logits: got shape {}; expected 1 to {} classes and then \"no object\"", shape, kMaxChannels);
  }
  classes_ = static_cast<int>(shape[2] - 1);
}

void ContestPlan::CheckSamples(int64_t samples, std::string_view what) const {
  if (samples <= target().limits.samples) return;
  throw PastLimit(Limit::kSamples, "{}: {} make {} samples, past the limit of {} for a request", maps_input_.name, what,
                  samples, target().limits.samples);
}

void ContestPlan::CheckCells(int channels) const {
  if (Product({Max(channels, 1), maps_.height, maps_.width}) <= kMaxPerImage) return;
  throw Exhausted("{}: {} maps of {} by {} are past the limit of {} cells for an image", maps_input_.name, channels,
                  maps_.height, maps_.width, kMaxPerImage);
}

size_t ContestPlan::ContestBytes(Carver& carver, const Contest& contest) const {
  if (target().device == Device::kCpu) {
    const CpuPainter painter(carver, contest, target().threads);
  } else {
    const Quads quads(carver, contest);
  }
  return carver.bytes();
}

void ContestPlan::ForEachQuery(const CpuContext& context, const std::function<void(int64_t)>& visit) const {
  constexpr int kLogitsPerTask = 1 << 14;
  const int64_t queries = int64_t{images_} * maps_.channels;
  const int64_t per_task = CeilDiv(kLogitsPerTask, classes_ + 1);
  context.ForEach(CeilDiv(queries, per_task), [&](int64_t task, int /*thread*/) {
    for (int64_t query = task * per_task; query < Min((task + 1) * per_task, queries); ++query) visit(query);
  });
}

void ContestPlan::CheckChannels(int channels) const {
  CheckCells(channels);
  CheckSamples(Product({images_, canvas_.get().pixels(), channels}), "its channels times the pixels of image_sizes");
}

Contest ContestPlan::BindContest(Rule rule, const Buffers* buffers) const {
  Contest contest{};
  contest.rule = rule;
  contest.images = images_;
  contest.maps = maps_;
  contest.canvas = canvas_.get();
  if (buffers == nullptr) return contest;
  contest.maps.values = (*buffers)[maps_input_];
  contest.placement = placement_.Bind(*buffers);
  contest.report = buffers->report;
  contest.map_sizes = buffers->output<int32_t>(fields_.map_sizes);
  return contest;
}

ClassLogits ContestPlan::BindClassLogits(const Buffers* buffers) const {
  return {buffers != nullptr ? (*buffers)[class_logits_] : AnyArray{}, maps_.channels, classes_};
}

Error ContestPlan::Explain(const Fault& fault, const QuoteElement& quote) const {
  const auto kind = static_cast<FaultKind>(fault.kind);
  if (kind == FaultKind::kPlacement) return placement_.Explain(fault, quote);
  if (kind == FaultKind::kCanvas) return canvas_.Explain(fault, quote);
  return Invalid("{}; expected a number",
                 quote(kind == FaultKind::kNanCell ? maps_input_ : class_logits_, fault.position));
}

Arguments ContestPlan::Sample(const ContestFields& fields) {
  static constexpr std::array<int32_t, 2> kSize = {8, 8};
  return Arguments()
      .SetInput(fields.maps.name, {DType::kFp32, {1, 1, 1, 1}})
      .SetInput(fields.placement.image_sizes.name, {DType::kInt32, {1, 2}, kSize.data()});
}

}  // namespace aftermath::label_maps

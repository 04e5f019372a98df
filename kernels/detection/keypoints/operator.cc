// keypoints: a top-down pose model's heatmaps, or SimCC's vectors, in; each keypoint's place in the image out.
#include <array>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/detection/keypoints/decode.h"
#include "kernels/primitives/team.h"

namespace aftermath::keypoints {
namespace {

using detection::BoxFormat;

// Of a request's keypoints, and of a map's cells. It bounds the one kernel, which cannot be cancelled.
constexpr int64_t kMostItems = 1 << 24;

struct KeypointsSchema : Schema {
  InputField heatmaps{this, "heatmaps", Accepts::kFloats, kRequired};
  InputField boxes{this, "boxes", Accepts::kFloats, kRequired};
  InputField simcc_y{this, "simcc_y", Accepts::kFloats, kOptional};
  ChoiceField<Refinement> refinement{this, "refinement", {"NONE", "QUARTER", "DARK", "DARK_UDP"}, kRequired};
  BoolField align_corners{this, "align_corners", kOptional};
  IntField blur_kernel{this, "blur_kernel", {1, 2 * Blur::kMostRadius + 1}, 11};
  FloatField blur_sigma{this, "blur_sigma", kOptional};
  ChoiceField<Border> blur_border{this, "blur_border", {"ZERO", "REFLECT", "MIRROR"}, Border::kZero};
  ChoiceField<SimccScore> simcc_score{this, "simcc_score", {"MIN", "MEAN"}, SimccScore::kMin};
  ChoiceField<BoxFormat> box_format{this, "box_format", {"XYXY", "XYWH", "CXCYWH"}, BoxFormat::kXyxy};
  FloatField box_scale{this, "box_scale", 1.25F};
  BoolField keep_aspect_ratio{this, "keep_aspect_ratio", true};
  BoolField channels_last{this, "channels_last", false};
  OutputField keypoints{this, "keypoints"};
};

const KeypointsSchema& Fields() { return SchemaOf<KeypointsSchema>(); }

float ReadPositive(ArgumentReader& reader, const FloatField& field, std::optional<float> fallback = {}) {
  const float value = reader.Read(field, fallback);
  if (value > 0 && IsFinite(value)) return value;
  throw Invalid("{}: got {}; expected a finite number above 0", field.name, value);
}

Blur ReadBlur(ArgumentReader& reader) {
  const int kernel = reader.Read(Fields().blur_kernel);
  if (kernel % 2 == 0) throw Invalid("blur_kernel: got {}; expected an odd number", kernel);
  Blur blur{kernel / 2, reader.Read(Fields().blur_border), {}};
  // The default is that of OpenCV's GaussianBlur.
  const double sigma = ReadPositive(reader, Fields().blur_sigma, static_cast<float>(0.3 * (blur.radius - 1) + 0.8));
  double sum = 0;
  for (int tap = 0; tap < kernel; ++tap) {
    const double distance = (tap - blur.radius) / sigma;
    blur.weights[tap] = Exp(static_cast<float>(Max(-distance * distance / 2, -1000.0)));
    sum += blur.weights[tap];
  }
  for (float& weight : blur.weights) weight = static_cast<float>(weight / sum);
  return blur;
}

class KeypointsPlan final : public Plan {
 public:
  explicit KeypointsPlan(ArgumentReader& reader)
      : Plan(reader.target()),
        heatmaps_(reader.Read(Fields().heatmaps)),
        boxes_(reader.Read(Fields().boxes)),
        simcc_y_(reader.Read(Fields().simcc_y)) {
    ReadShapes(reader.Read(Fields().channels_last));
    decoder_.refinement = reader.Read(Fields().refinement);
    decoder_.align_corners = reader.Read(Fields().align_corners, decoder_.refinement == Refinement::kDarkUdp);
    decoder_.simcc_score = reader.Read(Fields().simcc_score);
    if (!simcc_y_ && reader.Has(Fields().simcc_score))
      throw Invalid("simcc_score: got one; expected it only with simcc_y");
    decoder_.blur = ReadBlur(reader);
    decoder_.crops.format = reader.Read(Fields().box_format);
    decoder_.crops.scale = ReadPositive(reader, Fields().box_scale);
    if (reader.Read(Fields().keep_aspect_ratio) && decoder_.count > 0) {
      const int height = simcc_y_ ? decoder_.simcc_y.width : decoder_.heatmaps.height;
      decoder_.crops.aspect_ratio = static_cast<double>(decoder_.heatmaps.width) / height;
    }
    if (const int64_t samples = decoder_.count * BlurSamples(); samples > target().limits.samples) {
      throw PastLimit(Limit::kSamples, "blur_kernel: {} keypoints make {} samples, past the limit of {} for a request",
                      decoder_.count, samples, target().limits.samples);
    }
  }

  [[nodiscard]] std::vector<Output> outputs() const override {
    return {Fields().keypoints.Sized(DType::kFp32, {heatmaps_.shape[0], decoder_.heatmaps.keypoints, 3})};
  }

  [[nodiscard]] size_t workspace_bytes() const override { return 0; }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    constexpr int64_t kCellsPerTask = 1 << 18;
    constexpr int64_t kCellsWorthOfOverhead = 256;
    const Decoder decoder = Bind(buffers);
    if (decoder.count == 0) return;
    const Maps& maps = decoder.heatmaps;
    const int64_t cost = maps.Of(0).cells() + decoder.simcc_y.width + BlurSamples() + kCellsWorthOfOverhead;
    // Where the channels come last, a person's maps share their cache lines.
    const int64_t per_task = RoundUp(CeilDiv(kCellsPerTask, cost), maps.channels_last ? Min(maps.keypoints, 256) : 1);
    context.ForEach(CeilDiv(int64_t{decoder.count}, per_task), [&](int64_t task, int /*thread*/) {
      DecodeRange(decoder, static_cast<int>(task * per_task),
                  static_cast<int>(Min<int64_t>((task + 1) * per_task, decoder.count)));
    });
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int /*round*/) const override {
    if constexpr (kCudaBuild) EnqueueDecode(Bind(buffers), context);
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    const auto kind = static_cast<FaultKind>(fault.kind);
    if (kind == FaultKind::kBox) return Invalid("{}; expected a finite number", quote(boxes_, fault.position));
    return Invalid("{}; expected a number below infinity",
                   quote(kind == FaultKind::kHeatmap ? heatmaps_ : simcc_y_, fault.position));
  }

  SinglePass PrepareSinglePass() override { return {.zeroed_bytes = 0}; }

 private:
  void ReadShapes(bool channels_last) {
    const Shape& shape = heatmaps_.shape;
    if (simcc_y_) {
      const Shape& y = simcc_y_.shape;
      if (shape.rank() != 3) throw Invalid("heatmaps: got shape {}; expected [K,P,w] with simcc_y", shape);
      if (y.rank() != 3 || y[0] != shape[0] || y[1] != shape[1]) {
        throw Invalid("simcc_y: got shape {}; expected [{},{},h], as heatmaps has", y, shape[0], shape[1]);
      }
      if (channels_last) throw Invalid("channels_last: got simcc_y too; expected it only with [K,h,w,P] heatmaps");
      decoder_.heatmaps = CheckedMaps(heatmaps_, shape[1], 1, shape[2]);
      decoder_.simcc_y = CheckedMaps(simcc_y_, y[1], 1, y[2]);
    } else if (shape.rank() != 4) {
      throw Invalid("heatmaps: got shape {}; expected {}, or [K,P,w] with simcc_y", shape,
                    channels_last ? "[K,h,w,P]" : "[K,P,h,w]");
    } else {
      decoder_.heatmaps = channels_last ? CheckedMaps(heatmaps_, shape[3], shape[1], shape[2])
                                        : CheckedMaps(heatmaps_, shape[1], shape[2], shape[3]);
      decoder_.heatmaps.channels_last = channels_last;
    }
    if (const Shape expected{shape[0], 4}; boxes_.shape != expected) {
      throw Invalid("boxes: got shape {}; expected {}, a box for each person of heatmaps", boxes_.shape, expected);
    }
    decoder_.count = static_cast<int>(shape[0] * decoder_.heatmaps.keypoints);
  }

  static Maps CheckedMaps(const Input& input, int64_t keypoints, int64_t height, int64_t width) {
    const int64_t count = input.shape[0] * keypoints;
    if (count > 0 && height * width == 0) {
      throw Invalid("{}: got shape {}; expected at least one cell for each keypoint", input.name, input.shape);
    }
    if (count > kMostItems || height * width > kMostItems) {
      throw Exhausted("{}: shape {} is past the limit of {} keypoints, or as many cells for one", input.name,
                      input.shape, kMostItems);
    }
    return {{}, static_cast<int>(keypoints), static_cast<int>(height), static_cast<int>(width), false};
  }

  // The cells that DARK gathers for one keypoint, at most.
  [[nodiscard]] int64_t BlurSamples() const {
    if (decoder_.refinement < Refinement::kDark) return 0;
    const int64_t side = Window::kMostLogs + 2 * decoder_.blur.radius;
    return simcc_y_ ? 2 * side : side * side;
  }

  [[nodiscard]] Decoder Bind(const Buffers& buffers) const {
    Decoder decoder = decoder_;
    decoder.heatmaps.values = buffers[heatmaps_];
    decoder.simcc_y.values = buffers[simcc_y_];
    decoder.crops.boxes = buffers[boxes_];
    decoder.keypoints = buffers.output<float>(Fields().keypoints);
    decoder.report = buffers.report;
    return decoder;
  }

  // A few maps at a time, so that they are still in the cache when their peaks are refined.
  static void DecodeRange(const Decoder& decoder, int first, int end) {
    constexpr int kAtOnce = 32;
    std::array<ArgMax, kAtOnce> peaks;
    std::array<ArgMax, kAtOnce> y_peaks;
    Window window;
    while (first < end) {
      const int of_person = decoder.heatmaps.keypoints - first % decoder.heatmaps.keypoints;
      const int count = Min(Min(end - first, of_person), kAtOnce);
      FindPeaks(decoder.heatmaps, first, count, peaks.data());
      if (decoder.simcc_y) FindPeaks(decoder.simcc_y, first, count, y_peaks.data());
      for (int i = 0; i < count; ++i) decoder.Decode<OneThread>(first + i, peaks[i], y_peaks[i], window);
      first += count;
    }
  }

  Input heatmaps_;
  Input boxes_;
  Input simcc_y_;
  Decoder decoder_{};
};

Arguments Sample() {
  return Arguments()
      .SetInput("heatmaps", {DType::kFp32, {2, 17, 16, 12}})
      .SetInput("boxes", {DType::kFp32, {2, 4}})
      .Set("refinement", "DARK_UDP");
}

// Only `simcc_score` shows that a preset is for SimCC.
void FitSample(ArgumentReader& parameters, Arguments& inputs) {
  if (!parameters.Has(Fields().simcc_score)) return;
  inputs.SetInput("heatmaps", {DType::kFp32, {2, 17, 24}}).SetInput("simcc_y", {DType::kFp32, {2, 17, 32}});
}

}  // namespace

Operator Describe() {
  return {.name = "keypoints",
          .read = ReadPlan<KeypointsPlan>,
          .sample = Sample,
          .fit_sample = FitSample,
          .schema = &Fields(),
          .exact = true};
}

}  // namespace aftermath::keypoints

// Requests of `detect`, for every row of the table of layouts.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/detection/heads/layouts.h"
#include "tests/fuzz/requests/builder.h"

namespace aftermath::fuzz {
namespace {

using detection::Regression;
using detection::Scoring;
using detection::ShapeRule;

void SwapLastAxes(test::Tensor& tensor) {
  const int64_t rows = tensor.shape[1];
  const int64_t columns = tensor.shape[2];
  const int64_t bytes = SizeOf(tensor.dtype);
  const std::vector<std::byte> from = tensor.bytes;
  for (int64_t i = 0; i < tensor.shape.elements(); ++i) {
    const int64_t within = i % (rows * columns);
    std::copy_n(&from[i * bytes], bytes,
                &tensor.bytes[(i - within + within % columns * rows + within / columns) * bytes]);
  }
  tensor.shape = {tensor.shape[0], columns, rows};
}

class HeadBuilder {
 public:
  explicit HeadBuilder(Builder& builder)
      : builder_(builder),
        layout_(detection::kLayouts.at(builder.Below(detection::kLayouts.size()))),
        images_(builder.Size(3)),
        classes_(builder.Set("num_classes", layout_.levels_are_classes ? 1 : builder.Size(12))) {
    builder.SetName("layout", std::string(layout_.name));
  }

  void Build() {
    const bool has_queries = layout_.separate_boxes && has_own_boxes() && builder_.OneIn(2);
    const int64_t extras = AddExtras(/*may_have_prototypes=*/!has_queries);
    if (has_queries || Has("prototypes") || builder_.OneIn(3)) AddPlacement(builder_, images_);
    AddLevels();
    if (has_queries) {
      AddMaps("mask_logits", anchors());
      builder_.Flag("rescore");
    } else if (builder_.OneIn(8)) {
      builder_.Integers("anchor_indices", {images_, anchors()}, 0, anchors());
      is_flat_ = true;
    }
    AddBranches(extras, /*has_boxes=*/!has_queries || builder_.OneIn(2));
    AddSuppression(builder_);
  }

 private:
  struct Level {
    int64_t rows;
    int64_t columns;
    int64_t slots;

    [[nodiscard]] int64_t anchors() const { return Product({rows, columns, slots}); }
  };

  [[nodiscard]] bool has_own_boxes() const { return layout_.regression == Regression::kNone; }
  [[nodiscard]] bool Has(const std::string& input) const { return builder_.request.inputs.contains(input); }
  [[nodiscard]] int64_t anchors() const {
    int64_t sum = 0;
    for (const Level& level : levels_) sum += level.anchors();
    return std::min<int64_t>(sum, INT32_MAX);
  }

  // Returns their channels.
  int64_t AddExtras(bool may_have_prototypes) {
    const bool turns = has_own_boxes() ? !layout_.normalized : layout_.channels_first;
    int64_t extras = turns && builder_.Flag("oriented", 4) ? 1 : 0;
    const int64_t keypoints = builder_.OneIn(4) ? builder_.Size(3) : 0;
    if (keypoints > 0) extras += keypoints * builder_.Set("keypoint_dims", builder_.Of({2, 3}));
    if (keypoints > 0 || layout_.num_keypoints > 0) builder_.Set("num_keypoints", keypoints);
    const bool has_prototypes = may_have_prototypes && extras == 0 && builder_.OneIn(4);
    if (has_prototypes || builder_.OneIn(5)) extras = builder_.Set("extra_channels", extras + builder_.Size(9));
    if (has_prototypes) AddMaps("prototypes", extras);
    return extras;
  }

  void AddMaps(const std::string& name, int64_t channels) {
    const Sizes cells = {builder_.Size(12), builder_.Size(12)};
    builder_.Floats(name, Maps(images_, channels, cells[0], cells[1], builder_.Flag("channels_last", 4)), {2});
    if (builder_.OneIn(4)) Quantise(name, {name}, 2, /*is_signed=*/true, /*by_level=*/false);
    AddMaskFormat(builder_);
  }

  void AddLevels() {
    if (has_own_boxes()) {
      levels_ = {{1, builder_.Size(100), 1}};
      is_flat_ = true;
    } else if (layout_.anchors == nullptr || (layout_.separate_boxes && builder_.OneIn(4))) {
      levels_.resize(1 + builder_.Below(3));
      for (Level& level : levels_) level = {builder_.Size(6), builder_.Size(6), builder_.Size(3)};
      is_flat_ = builder_.OneIn(2);
      const Sizes batch = builder_.OneIn(2) ? Sizes{images_} : Sizes{};
      builder_.Positives("anchors", Join(batch, {anchors(), 4}), {20, 20, 60, 60});
    } else if (layout_.anchors == &detection::kYoloxPoints && builder_.OneIn(2)) {
      builder_.Set("input_height", 32);
      builder_.Set("input_width", 64);
      levels_ = {{4, 8, 1}, {2, 4, 1}, {1, 2, 1}};
    } else {
      AddGrids();
    }
  }

  void AddGrids() {
    const int64_t height = builder_.Set("input_height", builder_.Size(48));
    const int64_t width = builder_.Set("input_width", builder_.Size(48));
    std::vector<int64_t> strides(1 + builder_.Below(3));
    for (int64_t& stride : strides) stride = builder_.Of({5, 8, 16, 32});
    builder_.request.parameters["strides"] = strides;
    const int64_t slots = AddAnchorShapes(strides.size());
    for (const int64_t stride : strides) levels_.push_back({CeilDiv(height, stride), CeilDiv(width, stride), slots});
  }

  // Returns the anchors of a cell.
  int64_t AddAnchorShapes(size_t levels) {
    const detection::AnchorFamily& family = *layout_.anchors;
    const auto set_sizes = [&](size_t count, double largest) {
      std::vector<double> sizes(count);
      for (double& size : sizes) size = largest * (1 + builder_.Below(16)) / 16;
      builder_.request.parameters["anchor_sizes"] = sizes;
    };
    const int64_t slots = 1 + builder_.Below(3);
    if (family.rule == ShapeRule::kPoints || family.rule == ShapeRule::kSsd) {
      if (family.rule == ShapeRule::kSsd) set_sizes(levels + 1, 1);
      builder_.request.parameters["anchors_per_cell"] = std::vector{slots};
      return slots;
    }
    if (family.aspect_ratios.empty() && builder_.OneIn(2)) {
      set_sizes(2 * levels * slots, 40);
      return slots;
    }
    set_sizes(levels * slots, 40);
    builder_.request.parameters["aspect_ratios"] = std::vector{0.5, 2.0};
    return 2 * slots;
  }

  void AddBranches(int64_t extras, bool has_boxes) {
    const bool logits = layout_.logits != builder_.OneIn(4);
    builder_.request.parameters["logits"] = logits;
    const bool has_bins = layout_.regression == Regression::kDistances;
    const int64_t box_values = 4 * (has_bins ? builder_.Set("distance_bins", builder_.Of({1, 1, 3, 16})) : 1);
    const float box_end = has_own_boxes() && !layout_.normalized ? 30 : 1;

    // The highest value of each of the head's channels.
    std::vector<float> ends;
    const auto add = [&](const std::string& name, int64_t channels, float end, bool is_apart) {
      if (channels > kMostElements) throw TooLarge();
      if (is_apart) return AddBranch(name, channels, {end}, name == "objectness" ? logits : !has_own_boxes());
      ends.insert(ends.end(), channels, end);
    };
    if (layout_.regression == Regression::kDeltas && layout_.separate_boxes && is_flat_ && builder_.OneIn(3)) {
      builder_.Floats("boxes", {images_, anchors(), classes_, 4}, {1});
    } else if (has_boxes) {
      add("boxes", box_values, box_end, layout_.separate_boxes || builder_.OneIn(5));
    }
    const float score_end = logits ? 3 : 1;
    if (layout_.has_objectness()) add("objectness", 1, score_end, builder_.OneIn(3));
    add("head", layout_.ScoreChannels(static_cast<int>(std::min(classes_, kMostElements))), score_end, false);
    if (layout_.scoring == Scoring::kChosenClass) ends.back() = IndexBelow(classes_);
    if (extras > 0) add("extras", extras, 1, builder_.OneIn(3));
    if (ends.empty()) ends = {1};
    // A map may have its channels first, so it needs one range for all.
    AddBranch("head", std::ssize(ends), has_own_boxes() ? ends : std::vector{score_end}, logits);
  }

  [[nodiscard]] Sizes MapOf(const Level& level, int64_t channels, int form) const {
    if (form == 2) return {images_, level.slots, level.rows, level.columns, channels};
    return Maps(images_, Product({level.slots, channels}), level.rows, level.columns, form == 1);
  }

  // As one tensor, or as a list of rows or of maps.
  void AddBranch(const std::string& name, int64_t channels, const std::vector<float>& ends, bool is_signed) {
    const bool is_list = !is_flat_ && !builder_.OneIn(3);
    const bool has_maps = is_list && !builder_.OneIn(3);
    const int form = builder_.Below(has_maps ? 3 : 2);
    std::vector<std::string> names;
    for (const Level& level : is_list ? levels_ : std::vector{Level{1, anchors(), 1}}) {
      const std::string& tensor = names.emplace_back(is_list ? fmt::format("{}.{}", name, names.size()) : name);
      const Sizes sizes = has_maps ? MapOf(level, channels, form) : Sizes{images_, level.anchors(), channels};
      is_signed ? builder_.Floats(tensor, sizes, ends) : builder_.Positives(tensor, sizes, ends);
      if (!has_maps && form == 1) SwapLastAxes(builder_.request.inputs[tensor]);
    }
    if (builder_.OneIn(4)) Quantise(name, names, std::ranges::max(ends), is_signed, builder_.OneIn(2));
  }

  void Quantise(const std::string& name, const std::vector<std::string>& tensors, float end, bool is_signed,
                bool by_level) {
    const int least = builder_.Of({0, INT8_MIN});
    std::vector<double> scales;
    std::vector<int64_t> zero_points;
    for (const std::string& tensor_name : tensors) {
      const int shift = by_level ? builder_.Below(20) : 0;
      const double scale = scales.emplace_back(double{end} / ((is_signed ? 50 : 230) + shift));
      const int64_t zero_point = zero_points.emplace_back(least + (is_signed ? 180 : 0) + shift);
      test::Tensor& tensor = builder_.request.inputs[tensor_name];
      std::vector<int64_t> bytes;
      for (const float value : tensor.floats()) {
        const auto steps = static_cast<int64_t>(std::isnan(value) ? 0 : std::clamp(value / scale, -256.0, 256.0));
        bytes.push_back(std::clamp<int64_t>(zero_point + steps, least, least + UINT8_MAX));
      }
      tensor = test::Integers(tensor.shape, bytes, DType::kUint8);
      if (least < 0) tensor.dtype = DType::kInt8;
    }
    test::Parameters& parameters = builder_.request.parameters;
    if (by_level) {
      parameters.insert({{name + "_scales", scales}, {name + "_zero_points", zero_points}});
    } else {
      parameters.insert({{name + "_scale", scales[0]}, {name + "_zero_point", zero_points[0]}});
    }
  }

  Builder& builder_;
  const detection::Layout& layout_;
  int64_t images_;
  int64_t classes_;
  std::vector<Level> levels_;
  bool is_flat_ = false;
};

}  // namespace

void BuildDetect(Builder& builder) { HeadBuilder(builder).Build(); }

}  // namespace aftermath::fuzz

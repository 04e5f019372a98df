#include "tests/fuzz/requests.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <map>
#include <random>

#include "client/codec.h"
#include "tests/fuzz/choices.h"

namespace aftermath::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using Sizes = std::vector<int64_t>;

constexpr int64_t kMostElements = 1 << 14;
struct TooLarge : std::exception {};

class Builder : public Choices {
 public:
  using Choices::Choices;

  test::Request request;

  // Mostly from 1 to `usual`. A huge size is possible beside an empty axis.
  int64_t Size(int usual) {
    const int byte = Byte();
    if (byte < 240) return 1 + byte % usual;
    return Of<int64_t>({0, 0, 0, 33, 64, 129, 256, 1025, 4097, 65'536, 1 << 24, INT32_MAX});
  }

  bool Flag(const std::string& name, int one_in = 2) {
    if (!OneIn(one_in)) return false;
    request.parameters[name] = true;
    return true;
  }

  int64_t Set(const std::string& name, int64_t value) { return std::get<int64_t>(request.parameters[name] = value); }
  void SetName(const std::string& name, const std::string& value) { request.parameters[name] = value; }

  // `ends` has the highest value of each column in turn; a negative one asks for whole numbers below its magnitude.
  void Floats(const std::string& name, const Sizes& sizes, const std::vector<float>& ends) {
    const auto dtype = Of({DType::kFp32, DType::kFp16, DType::kBf16});
    const auto steps = Of<float>({1 << 20, 16, 2});
    const auto lowest = Of<float>({0, -0.25F, -4});
    const std::vector<float> values = Elements<float>(sizes, [&](double fraction, size_t position) {
      const float end = ends[position % ends.size()];
      const float step = std::floor(static_cast<float>(fraction) * steps) / steps;
      return end < 0 ? std::floor(step * -end) : (lowest + step * (1 - lowest)) * end;
    });
    request.inputs[name] = test::Floats(ShapeOf(sizes), Spoiled(values, &Builder::Real), dtype);
  }

  void Integers(const std::string& name, const Sizes& sizes, int64_t lowest, int64_t end) {
    const auto dtype = Of({DType::kInt32, DType::kInt64, DType::kUint8, DType::kUint16});
    const std::vector<int64_t> values = Elements<int64_t>(sizes, [&](double fraction, size_t /*position*/) {
      return lowest + static_cast<int64_t>(fraction * static_cast<double>(end - lowest));
    });
    request.inputs[name] = test::Integers(ShapeOf(sizes), Spoiled(values, &Builder::Integer), dtype);
  }

  // Any that the operator's request has, so a new one is fuzzed as soon as it is there.
  void SetSomeParameters(const google::protobuf::Descriptor& type) {
    for (int count = Below(5); count > 0; --count) {
      const FieldDescriptor& field = *type.field(Below(type.field_count()));
      constexpr int kFirstCallField = 100;
      if (field.message_type() != nullptr || field.number() >= kFirstCallField) continue;
      request.parameters[std::string(field.name())] = ValueFor(field);
    }
  }

 private:
  float Real() {
    if (!OneIn(3)) return static_cast<float>(Byte()) / 255;
    if (OneIn(3)) return std::bit_cast<float>(Bits(4));
    return Of<float>({0, -0.0F, 1, -1, 2, 300, 65'504, 1e9F, -1e9F, 3e9F, FLT_MIN, 1e-44F, FLT_MAX, -FLT_MAX, INFINITY,
                      -INFINITY, NAN});
  }

  int64_t Integer() {
    if (!OneIn(4)) return Below(20) - 1;
    return Of<int64_t>(
        {-2, 255, 256, 1000, 65'535, 65'536, 1 << 20, 1 << 30, INT32_MAX, INT32_MIN, 1LL << 32, INT64_MAX, INT64_MIN});
  }

  Parameter ValueFor(const FieldDescriptor& field) {
    if (field.type() == FieldDescriptor::TYPE_BOOL) return OneIn(2);
    if (const auto* names = field.enum_type()) return std::string(names->value(Below(names->value_count()))->name());
    const auto one_or_list = [&]<class T>(const auto& next, T /*type*/) -> Parameter {
      if (!field.is_repeated()) return T{next()};
      std::vector<T> list(1 + Below(8));
      std::ranges::generate(list, next);
      return list;
    };
    if (field.type() == FieldDescriptor::TYPE_FLOAT) return one_or_list([&] { return Real(); }, double{});
    return one_or_list([&] { return Integer(); }, int64_t{});
  }

  static Shape ShapeOf(const Sizes& sizes) { return Shape(std::span(sizes)); }

  // In runs of equal fractions, as maps and ties have.
  template <class T, class Scale>
  std::vector<T> Elements(const Sizes& sizes, const Scale& scale) {
    if (Product(sizes) > kMostElements) throw TooLarge();
    std::minstd_rand random(Byte() + 1);
    const auto run = Of<uint32_t>({1, 1, 3, 40});
    std::vector<T> values(Product(sizes));
    double fraction = 0;
    for (size_t position = 0; position < values.size(); ++position) {
      if (run == 1 || random() % run == 0) fraction = static_cast<double>(random() % 65'536) / 65'536;
      values[position] = scale(fraction, position);
    }
    return values;
  }

  template <class T>
  std::vector<T> Spoiled(std::vector<T> values, T (Builder::*odd_value)()) {
    for (int count = OneIn(3) ? Below(9) : 0; count > 0 && !values.empty(); --count) {
      const size_t position = Bits(2) % values.size();
      values[position] = (this->*odd_value)();
    }
    return values;
  }
};

Sizes Join(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Sizes Maps(int64_t images, int64_t channels, int64_t height, int64_t width, bool channels_last) {
  return channels_last ? Sizes{images, height, width, channels} : Sizes{images, channels, height, width};
}

float IndexBelow(int64_t count) { return -static_cast<float>(count); }

void AddImageSizes(Builder& builder, int64_t images) {
  builder.Integers("image_sizes", {images, 2}, 1, 90);
  builder.Set("input_height", builder.Size(64));
  builder.Set("input_width", builder.Size(64));
}

void BuildNms(Builder& builder) {
  const int64_t images = builder.Size(3);
  const int64_t boxes = builder.Size(100);
  const int64_t classes = builder.Size(5);
  const bool ragged = builder.OneIn(4);
  const bool oriented = builder.OneIn(4);
  const Sizes batch = ragged || (images == 1 && builder.OneIn(2)) ? Sizes{} : Sizes{images};
  const Sizes each = Join(batch, {ragged ? images * boxes : boxes});
  const bool per_class = builder.OneIn(2);
  const Sizes box = per_class && builder.OneIn(3) ? Sizes{classes, oriented ? 5 : 4} : Sizes{oriented ? 5 : 4};
  builder.Floats("boxes", Join(each, box), {40});
  if (!per_class) {
    builder.Floats("scores", each, {1});
    if (builder.OneIn(2)) builder.Integers("labels", each, 0, classes);
  } else {
    builder.Floats("scores", builder.Flag("classes_last") ? Join(each, {classes}) : Join(batch, {classes, each.back()}),
                   {1});
  }
  if (ragged) builder.Integers("box_counts", {images}, boxes, boxes);
  if (oriented) builder.SetName("box_format", "CXCYWHR");
  if (builder.OneIn(4)) AddImageSizes(builder, images);
  builder.request.parameters["iou_threshold"] = builder.Of({0.5, 0.7, 0.0, 1.0});
}

void AddMaskFormat(Builder& builder) {
  const std::string format = builder.Of({"RUNS", "POLYGONS", "DENSE"});
  builder.SetName("mask_format", format);
  if (format != "POLYGONS") return;
  builder.Flag("polygon_holes");
  builder.request.parameters["polygon_tolerance"] = builder.Of({0.0, 0.5, 3.0});
}

void BuildInstanceMasks(Builder& builder) {
  const int64_t images = builder.Size(3);
  const int64_t each = builder.Size(8);
  const int64_t masks = Product({images, each});
  const int64_t classes = builder.Size(3);
  const bool probabilities = builder.Flag("probabilities", 4);
  builder.Floats("mask_logits", Maps(masks, classes, builder.Size(40), builder.Size(12), builder.Flag("channels_last")),
                 {1});
  builder.Integers("labels", {masks}, 0, classes);
  builder.Floats("scores", {masks}, {1});
  builder.Integers("box_counts", {images}, each, each);
  if (builder.OneIn(3)) {
    builder.Floats("boxes", {masks, 4}, {40});
  } else if (!probabilities && builder.OneIn(3)) {
    builder.request.parameters["min_stability"] = builder.Of({0.0, 0.5});
  }
  if (builder.OneIn(2)) {
    builder.request.parameters["iou_threshold"] = builder.Of({0.5, 0.0, 1.0});
    builder.SetName("overlap_of", builder.Of({"BOXES", "MASKS"}));
  }
  AddImageSizes(builder, images);
  AddMaskFormat(builder);
}

void BuildDetect(Builder& builder) {
  const int64_t images = builder.Size(3);
  const int64_t classes = builder.Set("num_classes", builder.Size(20));
  int64_t anchors = builder.Size(100);
  struct Layout {
    const char* name;
    int64_t channels;
  };
  const auto layout = builder.Of<Layout>({{"YOLOV8", 4 + classes},
                                          {"YOLOV5", 5 + classes},
                                          {"YOLOX", 5 + classes},
                                          {"END_TO_END", 6},
                                          {"END_TO_END_NORMALIZED", 6},
                                          {"DETR", classes + 1},
                                          {"RT_DETR", classes}});
  const std::string name = layout.name;
  builder.SetName("layout", name);
  int64_t extras = builder.Flag("oriented", 5) ? 1 : 0;
  if (builder.OneIn(5)) extras += 3 * builder.Set("num_keypoints", builder.Size(3));
  const bool masks = extras == 0 && builder.OneIn(3);
  if (masks || builder.OneIn(5)) extras = builder.Set("extra_channels", extras + builder.Size(9));
  if (masks) builder.Floats("prototypes", {images, extras, builder.Size(12), builder.Size(12)}, {1});
  const bool queries = !masks && name.ends_with("DETR") && builder.OneIn(2);
  if (queries) builder.Floats("mask_logits", {images, anchors, builder.Size(12), builder.Size(12)}, {1});
  if (queries) builder.Flag("rescore");
  if (masks || queries) AddMaskFormat(builder);
  if (masks || queries || builder.OneIn(3)) AddImageSizes(builder, images);
  if (name == "YOLOX") {
    builder.Set("input_height", 32);
    builder.Set("input_width", 32);
    if (!builder.OneIn(3)) anchors = 21;
  }
  if (builder.OneIn(5)) builder.Integers("anchor_indices", {images, anchors}, 0, 21);
  if (name.ends_with("DETR") && !(queries && builder.OneIn(2))) builder.Floats("boxes", {images, anchors, 4}, {1});
  const int64_t channels = layout.channels + extras;
  std::vector<float> ends(std::clamp<int64_t>(channels, 6, kMostElements), 1);
  if (!name.ends_with("DETR") && !name.ends_with("NORMALIZED")) std::fill_n(ends.begin(), 4, 30);
  if (name.starts_with("END_TO_END")) ends[5] = IndexBelow(classes);
  builder.Floats("head", builder.OneIn(2) ? Sizes{images, channels, anchors} : Sizes{images, anchors, channels}, ends);
}

void AddMergeParameters(Builder& builder) {
  builder.request.parameters["thing_ids"] = std::vector<int64_t>{1, 2, builder.Of<int64_t>({3, 300, 65'535})};
  builder.Flag("with_segments");
}

void BuildPanopticMerge(Builder& builder) {
  const Sizes maps = Join(builder.OneIn(3) ? Sizes{} : Sizes{builder.Size(3)}, {builder.Size(40), builder.Size(70)});
  builder.Integers("semantic", maps, 0, builder.Size(6));
  builder.Integers("instance", maps, 0, builder.Size(20));
  AddMergeParameters(builder);
}

void BuildPanopticDeeplab(Builder& builder) {
  const Sizes maps = {builder.Size(2), builder.Size(30), builder.Size(50)};
  const bool last = builder.Flag("channels_last");
  const auto with_channels = [&](int64_t count) { return Maps(maps[0], count, maps[1], maps[2], last); };
  if (builder.OneIn(2)) {
    builder.Floats("semantic", with_channels(builder.Size(5)), {1});
  } else {
    builder.Integers("semantic", maps, 0, builder.Size(6));
  }
  builder.Floats("centers", builder.OneIn(2) ? with_channels(1) : maps, {1});
  builder.Floats("offsets", with_channels(2), {10});
  builder.Set("nms_kernel", builder.Size(20) | 1);
  AddMergeParameters(builder);
}

// The small maps `name`, and the classes of their queries if they have any.
void AddSmallMaps(Builder& builder, const std::string& name, bool of_queries) {
  const Sizes sizes = {builder.Size(2), builder.Size(40), builder.Size(12), builder.Size(20)};
  builder.Floats(name, Maps(sizes[0], sizes[1], sizes[2], sizes[3], builder.Flag("channels_last")), {4});
  if (of_queries) builder.Floats("class_logits", {sizes[0], sizes[1], builder.Size(10) + 1}, {20});
  AddImageSizes(builder, sizes[0]);
  if (builder.OneIn(3)) builder.Floats("image_rects", {sizes[0], 4}, {8, 8, 90, 90});
}

void BuildPanopticQueries(Builder& builder) {
  AddSmallMaps(builder, "mask_logits", true);
  AddMergeParameters(builder);
  builder.Flag("fill");
}

void BuildSemanticMap(Builder& builder) {
  AddSmallMaps(builder, "logits", builder.OneIn(2));
  builder.Flag("with_areas");
  builder.Flag("with_confidence", 4);
}

// Returns the images and the longer side.
std::pair<int64_t, float> AddFeatures(Builder& builder, int64_t channels) {
  const Sizes sizes = {builder.Size(2), builder.Size(20), builder.Size(20)};
  builder.Floats("features", Maps(sizes[0], channels, sizes[1], sizes[2], builder.Flag("channels_last")), {1});
  return {sizes[0], static_cast<float>(std::max(sizes[1], sizes[2]))};
}

void BuildPooling(Builder& builder) {
  const auto [images, side] = AddFeatures(builder, builder.Size(20));
  builder.Floats("rois", {builder.Size(12), 5}, {IndexBelow(images), side, side, side, side});
  builder.Set("pooled_height", builder.Size(8));
  builder.Set("pooled_width", builder.Size(8));
}

void BuildMaskTargets(Builder& builder) {
  const Sizes each = {builder.Size(2), builder.Size(6)};
  const Sizes masks = {each[0], builder.Size(3), builder.Size(30), builder.Size(30)};
  builder.Floats("rois", Join(each, {4}), {30});
  builder.OneIn(3) ? builder.Integers("masks", masks, 0, 2) : builder.Floats("masks", masks, {1});
  const std::map<std::string, int64_t> ends = {{"matches", masks[1]},
                                               {"classes", builder.Set("num_classes", builder.Size(4))}};
  for (const auto& [name, end] : ends) {
    builder.OneIn(3) ? builder.Floats(name, each, {IndexBelow(end)}) : builder.Integers(name, each, -1, end);
  }
  builder.Set("mask_height", builder.Size(14));
  builder.Set("mask_width", builder.Size(14));
  builder.Flag("compact");
}

void BuildRotated(Builder& builder) {
  const Sizes grid = {builder.Set("grid_height", builder.Size(3)), builder.Set("grid_width", builder.Size(3)),
                      builder.Size(18)};
  const Sizes each = {AddFeatures(builder, Product(grid)).first, builder.Size(6)};
  builder.Floats("rois", Join(each, {8}), {1});
  if (builder.OneIn(2)) builder.Integers("orders", each, -1, 4);
}

}  // namespace

std::optional<test::Request> RequestFrom(const std::string& op, std::string_view input) {
  static const std::map<std::string, void (*)(Builder&)> builders = {{"nms", BuildNms},
                                                                     {"detect", BuildDetect},
                                                                     {"instance_masks", BuildInstanceMasks},
                                                                     {"panoptic_merge", BuildPanopticMerge},
                                                                     {"panoptic_deeplab", BuildPanopticDeeplab},
                                                                     {"panoptic_queries", BuildPanopticQueries},
                                                                     {"semantic_map", BuildSemanticMap},
                                                                     {"roi_pool", BuildPooling},
                                                                     {"roi_align", BuildPooling},
                                                                     {"mask_targets", BuildMaskTargets},
                                                                     {"rotated_ps_roi_align", BuildRotated}};
  Builder builder(input);
  builder.request.op = op;
  try {
    builders.at(op)(builder);
  } catch (const TooLarge&) {
    return std::nullopt;
  }
  builder.SetSomeParameters(*client::FindMethod(op).input_type());
  return std::move(builder.request);
}

}  // namespace aftermath::fuzz

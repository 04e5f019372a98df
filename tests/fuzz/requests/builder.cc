#include "tests/fuzz/requests/builder.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <random>

#include "kernels/core/registry.h"
#include "kernels/runtime/parameters.h"

namespace aftermath::fuzz {
namespace {

Shape ShapeOf(const Sizes& sizes) { return Shape(std::span(sizes)); }

bool CanBePlanned(const test::Request& request) {
  try {
    return FindOperator(request.op).MakePlan(request.arguments(), {}) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Builder::Builder(std::string_view op, std::string_view input)
    : Choices(input), request{std::string(op), {}, {}}, is_wild_(OneIn(3)) {}

int64_t Builder::Size(int usual) {
  const int byte = Byte();
  if (byte < 240) return 1 + byte % usual;
  if (!is_wild_) return usual * Of<int64_t>({2, 3, 7, 20}) + Below(3);
  return Of<int64_t>({0, 0, 0, 33, 64, 129, 256, 1025, 4097, 65'536, 1 << 24, INT32_MAX});
}

bool Builder::Flag(const std::string& name, int one_in) {
  if (!OneIn(one_in)) return false;
  request.parameters[name] = true;
  return true;
}

int64_t Builder::Set(const std::string& name, int64_t value) {
  request.parameters[name] = value;
  return value;
}

std::string Builder::SetName(const std::string& name, const std::string& value) {
  request.parameters[name] = value;
  return value;
}

float Builder::Real() {
  if (!is_wild_ || !OneIn(3)) return static_cast<float>(Byte()) / 255;
  if (OneIn(3)) return std::bit_cast<float>(Bits(4));
  return Of<float>({0,       -0.0F,  1,       -1,       2,        300,       65'504, 1e9F, -1e9F, 3e9F,
                    FLT_MIN, 1e-44F, FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN,    NAN,  NAN,   NAN});
}

int64_t Builder::Integer() {
  if (!is_wild_ || !OneIn(4)) return Below(OneIn(2) ? 5 : 20) - 1;
  return Of<int64_t>(
      {-2, 255, 256, 1000, 65'535, 65'536, 1 << 20, 1 << 30, INT32_MAX, INT32_MIN, 1LL << 32, INT64_MAX, INT64_MIN});
}

// In runs of equal fractions, as maps and ties have. A wild request may have a few odd values among them.
template <class T, class Scale>
std::vector<T> Builder::Elements(const Sizes& sizes, const Scale& scale, T (Builder::*odd_value)()) {
  if (Product(sizes) > kMostElements) throw TooLarge();
  std::minstd_rand random(Bits(2) + 1);
  random.discard(2);  // The first numbers from a small seed are small.
  const auto run = Of<uint32_t>({1, 1, 3, 40});
  std::vector<T> values(Product(sizes));
  double fraction = 0;
  for (size_t position = 0; position < values.size(); ++position) {
    if (run == 1 || position == 0 || random() % run == 0) fraction = static_cast<double>(random() % 65'536) / 65'536;
    values[position] = scale(fraction, position);
  }
  for (int count = is_wild_ && OneIn(2) ? Below(9) : 0; count > 0 && !values.empty(); --count) {
    const size_t position = Bits(2) % values.size();
    values[position] = (this->*odd_value)();
  }
  return values;
}

void Builder::FloatsFrom(float lowest, const std::string& name, const Sizes& sizes, const std::vector<float>& ends) {
  const auto dtype = Of({DType::kFp32, DType::kFp32, DType::kFp16, DType::kBf16});
  const auto steps = Of<float>({1 << 20, 1 << 20, 16, 2});
  const auto scale = [&](double fraction, size_t position) {
    const float end = ends[position % ends.size()];
    const float step = std::floor(static_cast<float>(fraction) * steps) / steps;
    return end < 0 ? std::floor(step * -end) : (lowest + step * (1 - lowest)) * end;
  };
  request.inputs[name] = test::Floats(ShapeOf(sizes), Elements(sizes, scale, &Builder::Real), dtype);
}

void Builder::Floats(const std::string& name, const Sizes& sizes, const std::vector<float>& ends) {
  FloatsFrom(Of<float>({0, -0.25F, -1, -4}), name, sizes, ends);
}

void Builder::Positives(const std::string& name, const Sizes& sizes, const std::vector<float>& ends) {
  FloatsFrom(is_wild_ && OneIn(4) ? -0.25F : 0, name, sizes, ends);
}

void Builder::Integers(const std::string& name, const Sizes& sizes, int64_t lowest, int64_t end) {
  auto dtype = Of({DType::kInt32, DType::kInt64, DType::kUint8, DType::kUint16});
  if (!is_wild_ && (lowest < 0 || end > UINT8_MAX) && dtype != DType::kInt64) dtype = DType::kInt32;
  const auto scale = [&](double fraction, size_t /*position*/) {
    return lowest + static_cast<int64_t>(fraction * static_cast<double>(end - lowest));
  };
  request.inputs[name] = test::Integers(ShapeOf(sizes), Elements(sizes, scale, &Builder::Integer), dtype);
}

void Builder::Counts(const std::string& name, int64_t parts, int64_t total) {
  const auto scale = [&](double fraction, size_t position) {
    const int64_t left = parts - static_cast<int64_t>(position);
    const int64_t count =
        left == 1 ? total : static_cast<int64_t>(2 * fraction * static_cast<double>(total + 1)) / left;
    total -= count;
    return count;
  };
  request.inputs[name] =
      test::Integers({parts}, Elements({parts}, scale, &Builder::Integer), Of({DType::kInt32, DType::kInt64}));
}

Parameter Builder::ValueFor(const Field& field) {
  const auto list = [&]<class T>(const auto& next, T /*type*/) {
    std::vector<T> values(1 + Below(8));
    std::ranges::generate(values, next);
    return values;
  };
  switch (field.kind) {
    case FieldKind::kBool:
      return !OneIn(4);
    case FieldKind::kChoice:
      return std::string(field.choices[Below(field.choices.size())]);
    case FieldKind::kInt:
      return Integer();
    case FieldKind::kFloat:
      return double{Real()};
    case FieldKind::kInts:
      return list([&] { return Integer(); }, int64_t{});
    default:
      return list([&] { return Real(); }, double{});
  }
}

void Builder::SetSomeParameters() {
  std::vector<const Field*> fields;
  for (const Field* field : FindOperator(request.op).schema->fields()) {
    if (RoleOf(*field) == FieldRole::kParameter) fields.push_back(field);
  }
  for (int count = Below(is_wild_ ? 4 : 2 + fields.size() / 2); count > 0; --count) {
    const Field& field = *fields[Below(fields.size())];
    const test::Parameters before = request.parameters;
    request.parameters[std::string(field.name)] = ValueFor(field);
    if (!is_wild_ && !CanBePlanned(request)) request.parameters = before;
  }
}

Sizes Join(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Sizes Maps(int64_t images, int64_t channels, int64_t height, int64_t width, bool channels_last) {
  return channels_last ? Sizes{images, height, width, channels} : Sizes{images, channels, height, width};
}

void AddPlacement(Builder& builder, int64_t images) {
  builder.Integers("image_sizes", {images, 2}, 1, builder.Of<int64_t>({8, 90, 90, 300}));
  builder.Set("input_height", builder.Size(64));
  builder.Set("input_width", builder.Size(64));
  if (!builder.OneIn(4)) return;
  builder.Floats("image_rects", {images, 4}, {8, 8, 8, 8});
  test::Tensor& rects = builder.request.inputs["image_rects"];
  std::vector<float> corners = rects.floats();
  for (size_t i = 0; i < corners.size(); ++i) corners[i] += i % 4 < 2 ? 0 : 48;
  rects = test::Floats(rects.shape, corners, rects.dtype);
}

}  // namespace aftermath::fuzz

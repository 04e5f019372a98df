#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <span>

#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using List = std::vector<int64_t>;
using Values = std::vector<float>;

class DetectMasks : public DeviceTest {
 protected:
  [[nodiscard]] List Runs(const Request& request) const { return Run(request).at("mask_runs").integers(); }
};
AFTERMATH_ON_EACH_DEVICE(DetectMasks);

// An end-to-end head, whose rows are x1, y1, x2, y2, score, class and the coefficients.
Request Segment(const Values& rows, const Tensor& prototypes, const List& sizes, int input_height, int input_width,
                const std::string& resize = "LETTERBOX") {
  const int64_t images = prototypes.shape[0];
  const int64_t columns = 6 + prototypes.shape[1];
  return {"detect",
          {{"head", Floats({images, std::ssize(rows) / columns / std::max<int64_t>(images, 1), columns}, rows)},
           {"prototypes", prototypes},
           {"image_sizes", Integers({images, 2}, sizes)}},
          {{"layout", "END_TO_END"},
           {"num_classes", 1},
           {"max_detections", -1},
           {"input_height", input_height},
           {"input_width", input_width},
           {"resize", resize}}};
}

// One prototype with a cell for each pixel of a 3 x 3 image.
Request Cells(const Values& cells, float x1 = 0, float y1 = 0, float x2 = 3, float y2 = 3) {
  return Segment({x1, y1, x2, y2, 1, 0, 1}, Floats({1, 1, 3, 3}, cells), {3, 3}, 3, 3);
}

// The two cells that a pixel is sampled between, and the weight of the second.
struct Taps {
  int64_t first;
  int64_t second;
  double weight;
};

Taps TapsOf(const Request& request, int64_t image, int axis, int64_t pixel) {
  const List sizes = request.inputs.at("image_sizes").integers();
  const auto size = [&](int i) { return static_cast<double>(sizes[2 * image + i]); };
  const auto input = [&](int i) {
    return static_cast<double>(std::get<int64_t>(request.parameters.at(i == 0 ? "input_height" : "input_width")));
  };
  const auto& resize = std::get<std::string>(request.parameters.at("resize"));
  const double gain = std::min(input(0) / size(0), input(1) / size(1));
  const double content = resize == "STRETCH" ? input(axis) : std::max(std::rint(size(axis) * gain), 1.0);
  const double pad = resize == "LETTERBOX" ? std::floor((input(axis) - content) / 2) : 0;
  const auto cells = static_cast<double>(request.inputs.at("prototypes").shape[2 + axis]);
  const double last = std::ceil((pad + content) * cells / input(axis)) - 1;
  const double centre = pad + (static_cast<double>(pixel) + 0.5) * content / size(axis);
  const double place = std::clamp(centre * cells / input(axis) - 0.5, std::floor(pad * cells / input(axis)), last);
  return {static_cast<int64_t>(place), static_cast<int64_t>(std::min(place + 1, last)), place - std::floor(place)};
}

// Column-major. Checks that no run but the first is empty.
std::vector<bool> Decode(std::span<const int64_t> runs) {
  std::vector<bool> mask;
  for (size_t i = 0; i < runs.size(); ++i) {
    EXPECT_TRUE(runs[i] > 0 || (i == 0 && runs[i] == 0)) << "run " << i << " is " << runs[i];
    mask.insert(mask.end(), std::max<int64_t>(runs[i], 0), i % 2 == 1);
  }
  return mask;
}

// The pixels where a mask differs from dense interpolation in double, beyond what rounding explains.
int64_t WrongPixels(const Request& request, int64_t image, const float* box, const float* coefficients,
                    const std::vector<bool>& mask) {
  const Shape& shape = request.inputs.at("prototypes").shape;
  const Values prototypes = request.inputs.at("prototypes").floats();
  const int64_t cells = shape[2] * shape[3];
  std::vector<double> sums(cells);
  for (int64_t i = 0; i < shape[1] * cells; ++i)
    sums[i % cells] += coefficients[i / cells] * prototypes[image * shape[1] * cells + i];

  const List sizes = request.inputs.at("image_sizes").integers();
  const int64_t height = sizes[2 * image];
  if (std::ssize(mask) != height * sizes[2 * image + 1]) return -1;
  std::vector<Taps> rows;
  rows.reserve(height);
  for (int64_t y = 0; y < height; ++y) rows.push_back(TapsOf(request, image, 0, y));
  int64_t wrong = 0;
  for (int64_t x = 0; x < sizes[2 * image + 1]; ++x) {
    const Taps column = TapsOf(request, image, 1, x);
    const auto across = [&](int64_t row) {
      return std::lerp(sums[row * shape[3] + column.first], sums[row * shape[3] + column.second], column.weight);
    };
    for (int64_t y = 0; y < height; ++y) {
      const auto within = [](int64_t pixel, float low, float high) {
        return low <= static_cast<float>(pixel) && static_cast<float>(pixel) < high;
      };
      const bool inside = within(x, box[0], box[2]) && within(y, box[1], box[3]);
      const double sum = inside ? std::lerp(across(rows[y].first), across(rows[y].second), rows[y].weight) : -1;
      if (std::abs(sum) > 1e-3 && mask[x * height + y] != (sum > 0)) ++wrong;
    }
  }
  return wrong;
}

void ExpectDenseMasks(const Request& request, const Tensors& outputs) {
  const List counts = outputs.at("counts").integers();
  const List run_counts = outputs.at("mask_counts").integers();
  const List runs = outputs.at("mask_runs").integers();
  const Values boxes = outputs.at("boxes").floats();
  const Values extras = outputs.at("extras").floats();
  ASSERT_EQ(std::reduce(run_counts.begin(), run_counts.end()), std::ssize(runs));
  for (int64_t image = 0, row = 0, run = 0; image < std::ssize(counts); ++image) {
    for (int64_t i = 0; i < counts[image]; ++i, run += run_counts[row++]) {
      const std::vector<bool> mask = Decode(std::span(runs).subspan(run, run_counts[row]));
      ASSERT_EQ(WrongPixels(request, image, &boxes[4 * row], &extras[row * outputs.at("extras").shape[1]], mask), 0)
          << "detection " << row;
    }
  }
}

// Random prototypes under boxes that are empty, small, large and past the image.
Request RandomScene(std::mt19937& random, const Shape& shape, DType dtype, int detections, const List& sizes,
                    const std::string& resize) {
  std::uniform_real_distribution<float> unit(-1, 1);
  Values prototypes(shape.elements());
  std::ranges::generate(prototypes, [&] { return unit(random); });
  const auto height = static_cast<int>(4 * shape[2]);
  const auto width = static_cast<int>(4 * shape[3]);
  Values rows;
  for (int64_t i = 0; i < shape[0] * detections; ++i) {
    const float reach = std::array{0.7F, 30.0F, 0.2F}[i % 3];
    for (const int side : {width, height, width, height})
      rows.push_back((0.5F + reach * unit(random)) * static_cast<float>(side));
    rows.insert(rows.end(), {0.6F + 0.4F * unit(random), 0});
    for (int64_t channel = 0; channel < shape[1]; ++channel) rows.push_back(unit(random));
  }
  return Segment(rows, Floats(shape, prototypes, dtype), sizes, height, width, resize);
}

TEST_P(DetectMasks, RunsGoDownTheColumnsAndStartWithTheBackground) {
  EXPECT_THAT(Runs(Cells({-1, 1, -1, -1, -1, -1, 1, 1, -1})), ElementsAre(2, 2, 1, 1, 3));
  EXPECT_THAT(Runs(Cells(Values(9, 1))), ElementsAre(0, 9));
}

TEST_P(DetectMasks, ZeroAndNanAreBackground) {
  EXPECT_THAT(Runs(Cells({0, 0, 0, 0, 1, 0, 0, 0, 0})), ElementsAre(4, 1, 4));
  EXPECT_THAT(Runs(Cells(Values(9, NAN))), ElementsAre(9));
}

TEST_P(DetectMasks, AMaskEndsAtItsBox) {
  EXPECT_THAT(Runs(Cells(Values(9, 1), 0.5, 0, 3, 1.5)), ElementsAre(3, 2, 1, 2, 1));
  EXPECT_THAT(Runs(Cells(Values(9, 1), 0, 0, 2, 3)), ElementsAre(0, 6, 3));
  EXPECT_THAT(Runs(Cells(Values(9, 1), 1.25, 0, 1.75, 3)), ElementsAre(9));
}

TEST_P(DetectMasks, ThePaddingIsCutOffBeforeInterpolating) {
  // The image fills the middle two rows of cells, at eight pixels a cell. The sum crosses 0 a quarter of the way down.
  const Tensor prototypes = Floats({1, 1, 4, 1}, {-100, 1, -3, 100});
  EXPECT_THAT(Runs(Segment({0, 0, 4, 16, 1, 0, 1}, prototypes, {16, 8}, 16, 4)),
              ElementsAre(0, 6, 10, 6, 10, 6, 10, 6, 10, 6, 10, 6, 10, 6, 10, 6, 10));
}

TEST_P(DetectMasks, NoDetectionsGiveNoRuns) {
  for (const Request& request : {Segment({0, 0, 1, 1, 0, 0, 1}, Floats({1, 1, 1, 1}, {1}), {5, 5}, 4, 4),
                                 Segment({}, Floats({0, 1, 1, 1}, {}), {}, 4, 4)}) {
    const Tensors outputs = Run(request);
    EXPECT_EQ(outputs.at("mask_counts").shape, Shape{0});
    EXPECT_EQ(outputs.at("mask_runs").shape, Shape{0});
  }
}

TEST_P(DetectMasks, AHugeImageCostsOnlyItsColumns) {
  const Tensor prototypes = Floats({1, 1, 2, 2}, Values(4, 1));
  EXPECT_THAT(Runs(Segment({0, 0, 8, 8, 1, 0, 1}, prototypes, {2000000, 1000}, 8, 8, "STRETCH")),
              ElementsAre(0, 2000000000));
  EXPECT_THAT(Refusal(Segment({0, 0, 8, 8, 1, 0, 1}, prototypes, {50000, 50000}, 8, 8)),
              StartsWith("image_sizes: image 0"));
}

TEST_P(DetectMasks, AWrongRequestNamesItsField) {
  Request request = Cells(Values(9, 1));
  for (const Shape& shape : {Shape{9}, Shape{2, 1, 1, 1}, Shape{1, 1, 0, 3}, Shape{1, 1, 2049, 1}}) {
    request.inputs["prototypes"] = Floats(shape, Values(shape.elements()));
    EXPECT_THAT(Refusal(request), StartsWith("prototypes: got shape"));
  }
  request = Cells(Values(9, 1));
  request.inputs["image_sizes"] = Integers({1, 2}, {3, 0});
  EXPECT_THAT(Refusal(request), StartsWith("image_sizes[0,1]: got 0"));
  request.inputs.erase("image_sizes");
  EXPECT_THAT(Refusal(request), HasSubstr("image_sizes"));
  limits_.samples = 10;
  EXPECT_THAT(Refusal(Cells(Values(9, 1)), ErrorCode::kResourceExhausted), HasSubstr("--max-samples"));
}

TEST_P(DetectMasks, RandomMasksMatchDenseInterpolationAndTheCpu) {
  std::mt19937 random(5);
  const auto up_to = [&](int most) { return static_cast<int64_t>(1 + random() % most); };
  for (int trial = 0; trial < 9; ++trial) {
    SCOPED_TRACE(trial);
    const Request request = RandomScene(random, {3, up_to(20), up_to(45), up_to(20)},
                                        std::array{DType::kFp32, DType::kFp16, DType::kBf16}[trial % 3], 4,
                                        {up_to(90), 64 + up_to(120), up_to(8), up_to(8), 40 + up_to(90), up_to(50)},
                                        std::array{"LETTERBOX", "TOP_LEFT", "STRETCH"}[trial / 3]);
    const Tensors outputs = Run(request);
    ExpectDenseMasks(request, outputs);
    EXPECT_EQ(outputs, RunOn(Device::kCpu, request));
  }
}

TEST_P(DetectMasks, LargeCountsOfMasksAndRunsMatchDenseInterpolation) {
  std::mt19937 random(6);
  for (const Request& request :
       {RandomScene(random, {2, 2, 3, 3}, DType::kFp32, 3000, {9, 7, 3, 70}, "LETTERBOX"),
        RandomScene(random, {300, 1, 2, 2}, DType::kFp32, 2, List(600, 6), "LETTERBOX"),
        RandomScene(random, {2, 1, 1024, 60}, DType::kFp32, 5, {1100, 100, 300, 20}, "STRETCH")}) {
    const Tensors outputs = Run(request);
    ExpectDenseMasks(request, outputs);
    EXPECT_EQ(outputs, RunOn(Device::kCpu, request));
  }
}

}  // namespace
}  // namespace aftermath::test

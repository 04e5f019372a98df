// semantic_map and panoptic_queries by their definitions: every channel is sampled at every pixel. Samples are the
// operators' own FP32 ones, so answers must be equal bit for bit; tests/python holds them to float64 and to
// Transformers.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "kernels/primitives/float_exp.h"
#include "kernels/primitives/resampling.h"
#include "tests/support/tensor.h"

namespace aftermath::test {

template <class T>
T ParameterOr(const Request& request, const std::string& name, T fallback) {
  return request.parameters.contains(name) ? std::get<T>(request.parameters.at(name)) : fallback;
}

// Calls visit(image, y, x, samples) for each pixel that lies in the input. `maps` is [N,C,h,w].
template <class Visit>
void ForEachSample(const Request& request, const Tensor& maps, const Visit& visit) {
  const auto array = [&](const std::string& name) {
    const auto found = request.inputs.find(name);
    return found == request.inputs.end() ? AnyArray{} : AnyArray{found->second.bytes.data(), found->second.dtype};
  };
  const BatchPlacement placement{array("image_sizes"),
                                 array("image_rects"),
                                 static_cast<int>(ParameterOr<int64_t>(request, "input_height", 1)),
                                 static_cast<int>(ParameterOr<int64_t>(request, "input_width", 1)),
                                 Resize::kStretch,
                                 false};
  const std::vector<float> cells = maps.floats();
  const auto height = static_cast<int>(maps.shape[2]);
  const auto width = static_cast<int>(maps.shape[3]);
  std::vector<float> samples(maps.shape[1]);
  for (int image = 0; image < maps.shape[0]; ++image) {
    const auto [across, down] = ImageSampler::Of(placement.Of(image), height, width);
    for (int y = down.first_pixel; y < down.end_pixel; ++y) {
      for (int x = across.first_pixel; x < across.end_pixel; ++x) {
        for (int64_t channel = 0; channel < maps.shape[1]; ++channel) {
          const auto along = [&](int row) {
            const float* line = &cells[((image * maps.shape[1] + channel) * height + row) * width];
            return Mix(Saturate(line[across.CellBefore(x)]), Saturate(line[across.CellAfter(x)]),
                       Tap::Of(across, x).fraction);
          };
          samples[channel] = Mix(along(down.CellBefore(y)), along(down.CellAfter(y)), Tap::Of(down, y).fraction);
        }
        visit(image, y, x, samples);
      }
    }
  }
}

// The labels for logits of several classes, in maps of `shape`.
inline std::vector<int64_t> ExpectedClasses(const Request& request, const Shape& shape) {
  const Tensor& logits = request.inputs.at("logits");
  std::vector<int64_t> labels(shape.elements(), logits.shape[1] <= 255 ? 255 : -1);
  ForEachSample(request, logits, [&](int image, int y, int x, const std::vector<float>& samples) {
    labels[(image * shape[1] + y) * shape[2] + x] = std::ranges::max_element(samples) - samples.begin();
  });
  return labels;
}

struct Query {
  int64_t class_id;
  float score;  // 0 unless it stays.
};

struct ExpectedPanoptic {
  std::vector<int64_t> labels;
  std::vector<int64_t> segments;
};

// Gives an image's pixels the labels of the queries that paint them, and lists its segments.
inline void PaintImage(const std::vector<int64_t>& painters, const std::map<int64_t, int64_t>& label_of,
                       const Shape& shape, int64_t image, ExpectedPanoptic& expected) {
  std::map<int64_t, std::array<int64_t, 7>> rows;
  for (int64_t pixel = 0; pixel < shape[1] * shape[2]; ++pixel) {
    const int64_t position = image * shape[1] * shape[2] + pixel;
    if (!label_of.contains(painters[position])) continue;
    const int64_t label = expected.labels[position] = label_of.at(painters[position]);
    const int64_t x = pixel % shape[2];
    const int64_t y = pixel / shape[2];
    auto& row = rows.try_emplace(label, std::array<int64_t, 7>{label, label / 1000, 0, x, y, 0, 0}).first->second;
    row = {label, row[1], row[2] + 1, std::min(row[3], x), row[4], std::max(row[5], x + 1), y + 1};
  }
  for (const auto& [label, row] : rows) expected.segments.insert(expected.segments.end(), row.begin(), row.end());
}

// `queries` is [N,Q]. Even classes are things, the divisor is 1000, and void is -1000.
inline ExpectedPanoptic ExpectedFromQueries(const Request& request, const std::vector<Query>& queries,
                                            const Shape& shape) {
  const Tensor& masks = request.inputs.at("mask_logits");
  const int64_t count = masks.shape[1];
  const bool fill = ParameterOr(request, "fill", false);
  std::vector<int64_t> won(queries.size());
  std::vector<int64_t> own(queries.size());
  std::vector<int64_t> both(queries.size());
  std::vector<int64_t> painters(shape.elements(), -1);
  ForEachSample(request, masks, [&](int image, int y, int x, const std::vector<float>& samples) {
    int64_t winner = -1;
    float lowest_cost = INFINITY;
    for (int64_t query = image * count; query < (image + 1) * count; ++query) {
      if (queries[query].score == 0) continue;
      own[query] += samples[query % count] >= 0 ? 1 : 0;
      const float cost = 0x1p-20F / queries[query].score * OneOverSigmoid(samples[query % count]);
      if (cost < lowest_cost) winner = query;
      lowest_cost = std::min(lowest_cost, cost);
    }
    if (winner < 0) return;
    ++won[winner];
    both[winner] += samples[winner % count] >= 0 ? 1 : 0;
    if (fill || samples[winner % count] >= 0) painters[(image * shape[1] + y) * shape[2] + x] = winner;
  });

  ExpectedPanoptic expected{std::vector<int64_t>(shape.elements(), -1000), {}};
  for (int64_t image = 0; image < shape[0]; ++image) {
    std::map<int64_t, int64_t> numbers;
    std::map<int64_t, int64_t> label_of;
    for (int64_t query = image * count; query < (image + 1) * count; ++query) {
      const double overlap = ParameterOr(request, "overlap_threshold", 0.8);
      if (both[query] == 0 || static_cast<double>(won[query]) / static_cast<double>(own[query]) < overlap) continue;
      const int64_t class_id = queries[query].class_id;
      label_of[query] = class_id * 1000 + (class_id % 2 == 0 ? ++numbers[class_id] : 0);
    }
    PaintImage(painters, label_of, shape, image, expected);
  }
  return expected;
}

}  // namespace aftermath::test

#include "tests/kernels/plain_nms.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "kernels/primitives/float_exp.h"

namespace aftermath::test {
namespace {

template <class T>
T Get(const Parameters& parameters, const std::string& name, const T& fallback) {
  return parameters.contains(name) ? std::get<T>(parameters.at(name)) : fallback;
}

float Overlap(const float* a, const float* b, float pixel, bool over_smaller) {
  if (a[0] > b[2] || b[0] > a[2] || a[1] > b[3] || b[1] > a[3]) return 0;
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]) + pixel;
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]) + pixel;
  const float area_a = (a[2] - a[0] + pixel) * (a[3] - a[1] + pixel);
  const float area_b = (b[2] - b[0] + pixel) * (b[3] - b[1] + pixel);
  return width * height == 0
             ? 0
             : width * height / (over_smaller ? std::min(area_a, area_b) : area_a + area_b - width * height);
}

void DropNonCandidates(Detections& offered, const Parameters& parameters) {
  const auto thresholds = Get(parameters, "class_thresholds", std::vector<double>{});
  const auto only = Get(parameters, "keep_classes", std::vector<int64_t>{});
  const auto background = Get<int64_t>(parameters, "background_class", -1);
  const bool filtered = parameters.contains("score_threshold");
  const auto threshold = static_cast<float>(Get(parameters, "score_threshold", 0.0));
  std::erase_if(offered, [&](const Detection& d) {
    return (filtered && d.score <= threshold) ||
           (!thresholds.empty() && d.score <= static_cast<float>(thresholds.at(d.label))) || d.label == background ||
           (!only.empty() && std::ranges::count(only, d.label) == 0);
  });
}

bool Precedes(const Detection& a, const Detection& b) {
  if (a.score != b.score) return a.score > b.score;
  return a.label != b.label ? a.label < b.label : a.index < b.index;
}

// The candidates that enter suppression, in order, with their corners sorted.
Detections Admitted(Detections offered, const Parameters& parameters) {
  const auto top_k = Get<int64_t>(parameters, "top_k", -1);
  DropNonCandidates(offered, parameters);
  std::ranges::sort(offered, Precedes);
  std::map<int64_t, int64_t> entered;
  Detections admitted;
  for (Detection d : offered) {
    if (entered[d.label] == top_k) continue;
    ++entered[d.label];
    if (d.box[0] > d.box[2]) std::swap(d.box[0], d.box[2]);
    if (d.box[1] > d.box[3]) std::swap(d.box[1], d.box[3]);
    admitted.push_back(d);
  }
  return admitted;
}

Detections PlainSoftNms(const Detections& offered, Parameters parameters) {
  if (!parameters.contains("class_thresholds")) parameters.emplace("score_threshold", 0.0);
  const auto max_per_class = Get<int64_t>(parameters, "max_per_class", -1);
  const auto max_detections = Get<int64_t>(parameters, "max_detections", -1);
  const bool agnostic = Get(parameters, "class_agnostic", false);
  const float pixel = Get(parameters, "pixel_inclusive", false) ? 1 : 0;
  const bool over_smaller = Get<std::string>(parameters, "overlap", "IOU") == "IOS";
  const bool gaussian = Get<std::string>(parameters, "soft_nms", "") == "GAUSSIAN";
  const auto sigma = static_cast<float>(Get(parameters, "sigma", 0.5));
  const auto threshold = static_cast<float>(Get(parameters, "iou_threshold", 0.0));

  std::map<int64_t, int64_t> kept_in_class;
  Detections kept;
  for (Detections left = Admitted(offered, parameters); !left.empty() && std::ssize(kept) != max_detections;) {
    const auto place = std::ranges::min_element(left, Precedes);
    const Detection best = *place;
    left.erase(place);
    if (kept_in_class[best.label] == max_per_class) continue;
    ++kept_in_class[best.label];
    kept.push_back(best);
    for (Detection& d : left) {
      if (!agnostic && d.label != best.label) continue;
      const float overlap = Overlap(best.box.data(), d.box.data(), pixel, over_smaller);
      if (gaussian) d.score *= FloatExp(-(overlap * overlap) / sigma);
      if (!gaussian && overlap > threshold) d.score *= 1 - overlap;
    }
    DropNonCandidates(left, parameters);
  }
  return kept;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Detection& d) {
  return out << "#" << d.index << " class " << d.label << " " << d.score << " [" << d.box[0] << " " << d.box[1] << " "
             << d.box[2] << " " << d.box[3] << "]";
}

Detections PlainNms(const Detections& offered, const Parameters& parameters) {
  if (Get<std::string>(parameters, "soft_nms", "NONE") != "NONE") return PlainSoftNms(offered, parameters);
  const auto max_per_class = Get<int64_t>(parameters, "max_per_class", -1);
  const auto max_detections = Get<int64_t>(parameters, "max_detections", -1);
  const bool agnostic = Get(parameters, "class_agnostic", false);
  const float pixel = Get(parameters, "pixel_inclusive", false) ? 1 : 0;
  const auto eta = static_cast<float>(Get(parameters, "eta", 1.0));
  const bool over_smaller = Get<std::string>(parameters, "overlap", "IOU") == "IOS";

  struct Class {
    float threshold;
    int64_t kept = 0;
  };
  const Class fresh{static_cast<float>(std::get<double>(parameters.at("iou_threshold")))};
  std::map<int64_t, Class> classes;
  std::map<int64_t, std::vector<float>> groups;
  Detections kept;
  for (const Detection& d : Admitted(offered, parameters)) {
    if (std::ssize(kept) == max_detections) break;
    Class& of_class = classes.try_emplace(d.label, fresh).first->second;
    if (of_class.kept == max_per_class) continue;
    std::vector<float>& group = groups[agnostic ? 0 : d.label];
    const float* other = group.data();
    const float* end = other + group.size();
    const float* box = d.box.data();
    while (other != end && Overlap(other, box, pixel, over_smaller) <= of_class.threshold) other += 4;
    if (other != end) continue;
    group.insert(group.end(), box, box + 4);
    kept.push_back(d);
    ++of_class.kept;
    if (of_class.threshold > 0.5F) of_class.threshold *= eta;
  }
  return kept;
}

std::vector<Detections> ByImage(const Tensors& outputs) {
  const auto boxes = outputs.at("boxes").floats();
  const auto scores = outputs.at("scores").floats();
  const auto classes = outputs.at("classes").integers();
  const auto indices = outputs.at("indices").integers();
  std::vector<Detections> images;
  size_t row = 0;
  for (const int64_t count : outputs.at("counts").integers()) {
    Detections& image = images.emplace_back();
    for (; std::ssize(image) < count; ++row) {
      image.push_back({{boxes.at(4 * row), boxes.at(4 * row + 1), boxes.at(4 * row + 2), boxes.at(4 * row + 3)},
                       scores.at(row),
                       classes.at(row),
                       indices.at(row)});
    }
  }
  if (row != scores.size()) throw std::logic_error("counts do not add up to the rows");
  return images;
}

}  // namespace aftermath::test

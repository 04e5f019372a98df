// The rules in detect.proto, by which the clients shrink a head, must say what the kernels do.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "aftermath/v1/detect.pb.h"
#include "client/shrink.h"
#include "kernels/detection/heads/layouts.h"
#include "kernels/detection/output/box_units.h"

namespace aftermath::detection {
namespace {

v1::ShrinkRule RuleOf(const Layout& layout) {
  v1::ShrinkRule rule;
  rule.set_first_class(layout.first_class_channel());
  rule.set_objectness(layout.scoring == Scoring::kTimesObjectness);
  rule.set_channels_first(layout.channels_first);
  rule.set_score_threshold(layout.score_threshold);
  if (layout.regression == Regression::kNone) {
    rule.set_largest_fraction(kLargestFraction);
    return rule;
  }
  const AnchorFamily& family = *layout.anchors;
  rule.set_deltas(layout.separate_boxes);
  rule.set_logits(layout.logits);
  rule.set_anchors_per_cell(
      static_cast<int>(family.anchor_sizes.size() * family.aspect_ratios.size() / family.strides.size()));
  if (family.rule != ShapeRule::kPoints && family.anchor_sizes.empty()) return rule;
  for (const int stride : family.strides) rule.add_strides(stride);
  return rule;
}

TEST(ShrinkRules, SayWhatTheKernelsLayoutsDo) {
  int rules = 0;
  for (const Layout& layout : kLayouts) {
    SCOPED_TRACE(layout.name);
    const auto* value = v1::DetectRequest::Layout_descriptor()->FindValueByName(std::string(layout.name));
    ASSERT_NE(value, nullptr) << "add the layout to detect.proto";
    if (!value->options().HasExtension(v1::shrink_rule)) continue;
    ++rules;
    EXPECT_FALSE(layout.normalized || layout.scoring == Scoring::kChosenClass ||
                 layout.activation == Activation::kSoftmax ||
                 (layout.separate_boxes ? layout.regression != Regression::kDeltas : layout.logits))
        << "the clients cannot shrink such a layout";
    EXPECT_EQ(value->options().GetExtension(v1::shrink_rule).DebugString(), RuleOf(layout).DebugString());
  }
  EXPECT_EQ(rules, 6);
}

// The server needs the other anchors to tell such a box from one in fractions.
TEST(ShrinkRules, AHeadWithACandidateInTheCornerIsSentWhole) {
  constexpr int kAnchors = 3000;
  const auto shrinks = [](float centre) {
    std::vector<float> values(size_t{5} * kAnchors, 0);
    values[0] = values[1] = centre;
    values[4] = 0.9F;
    client::Request request("detect");
    request.Set("head", client::Tensor({1, kAnchors, 5}, values)).Set("layout", "YOLOV8").Set("num_classes", 1);
    request.Set("image_sizes", client::Tensor({1, 2}, std::vector<int32_t>{480, 640}));
    return client::WithFewerAnchors(request).has_value();
  };
  EXPECT_FALSE(shrinks(0.5));
  EXPECT_TRUE(shrinks(100));
}

TEST(ShrinkRules, AHeadOfAnotherFormIsSentWhole) {
  const client::Tensor head({1, 3000, 6}, std::vector<float>(size_t{6} * 3000));
  const auto request = client::Request("detect").Set("head", head).Set("layout", "YOLOV5").Set("num_classes", 1);
  EXPECT_TRUE(client::WithFewerAnchors(request));
  EXPECT_FALSE(client::WithFewerAnchors(client::Request(request).Set("extras_first", true)));
  EXPECT_FALSE(client::WithFewerAnchors(client::Request(request).Set("boxes", std::vector{head, head})));
  EXPECT_FALSE(client::WithFewerAnchors(client::Request(request).Set("head", std::vector{head, head})));
}

}  // namespace
}  // namespace aftermath::detection

// The rules by which each family of detectors lays out its anchors, and the defaults of their parameters.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/detection/heads/raw/branch.h"

namespace aftermath::detection {

// How `anchor_sizes` and `aspect_ratios` give the shapes in a level's cells. A ratio is a height over a width.
enum class ShapeRule : uint8_t {
  kPoints,       // Each is as large as the level's stride.
  kPlain,        // Each size in each ratio. Without ratios, the sizes are pairs of a width and a height.
  kTorchvision,  // Each ratio in each size, with the corners rounded.
  kSsd,          // Fractions of the input: the level's size, its mean with the next, and each ratio both ways round.
};

// The distance between cells. A level always has the input's size over its stride of them, rounded up.
enum class Spacing : uint8_t { kStride, kEven, kEvenRoundedDown };

struct AnchorFamily {
  ShapeRule rule;
  Spacing spacing = Spacing::kStride;
  Numbering numbering = Numbering::kByCell;

  // The defaults of the parameters of the same names.
  float cell_offset = 0;
  std::span<const int> strides{};
  std::span<const float> anchor_sizes{};
  std::span<const float> aspect_ratios{};
  std::span<const int> anchors_per_cell{};
};

template <class T, T... kValues>
inline constexpr std::array<T, sizeof...(kValues)> kListOf = {kValues...};

inline constexpr std::span<const int> kThreeStrides = kListOf<int, 8, 16, 32>;
inline constexpr std::span<const int> kFiveStrides = kListOf<int, 8, 16, 32, 64, 128>;
inline constexpr std::array kUsualRatios = {0.5F, 1.0F, 2.0F};

inline constexpr AnchorFamily kYoloxPoints{.rule = ShapeRule::kPoints, .strides = kThreeStrides};
inline constexpr AnchorFamily kCentredPoints{.rule = ShapeRule::kPoints, .cell_offset = 0.5F, .strides = kThreeStrides};
inline constexpr AnchorFamily kFcosPoints{
    .rule = ShapeRule::kPoints, .spacing = Spacing::kEvenRoundedDown, .strides = kFiveStrides};
inline constexpr AnchorFamily kScrfdPoints{
    .rule = ShapeRule::kPoints, .strides = kThreeStrides, .anchors_per_cell = kListOf<int, 2>};

// These two have no default sizes: training fits YOLOv5's to the data, and wrong ones would give plausible boxes.
inline constexpr AnchorFamily kCentredAnchors{.rule = ShapeRule::kPlain, .cell_offset = 0.5F, .strides = kThreeStrides};
inline constexpr AnchorFamily kYolov5Anchors{
    .rule = ShapeRule::kPlain, .numbering = Numbering::kBySlot, .strides = kThreeStrides};

inline constexpr auto kRetinaNetSizes =
    std::to_array<float>({32, 40, 50, 64, 80, 101, 128, 161, 203, 256, 322, 406, 512, 645, 812});
inline constexpr AnchorFamily kRetinaNetAnchors{.rule = ShapeRule::kTorchvision,
                                                .spacing = Spacing::kEvenRoundedDown,
                                                .strides = kFiveStrides,
                                                .anchor_sizes = kRetinaNetSizes,
                                                .aspect_ratios = kUsualRatios};

inline constexpr auto kRpnSizes = std::to_array<float>({32, 64, 128, 256, 512});
inline constexpr AnchorFamily kRpnAnchors{.rule = ShapeRule::kTorchvision,
                                          .spacing = Spacing::kEvenRoundedDown,
                                          .strides = kListOf<int, 4, 8, 16, 32, 64>,
                                          .anchor_sizes = kRpnSizes,
                                          .aspect_ratios = kUsualRatios};

inline constexpr std::array kSsdRatios = {2.0F, 3.0F};
inline constexpr std::array kSsdSizes = {0.07F, 0.15F, 0.33F, 0.51F, 0.69F, 0.87F, 1.05F};
inline constexpr AnchorFamily kSsdAnchors{.rule = ShapeRule::kSsd,
                                          .cell_offset = 0.5F,
                                          .strides = kListOf<int, 8, 16, 32, 64, 100, 300>,
                                          .anchor_sizes = kSsdSizes,
                                          .aspect_ratios = kSsdRatios,
                                          .anchors_per_cell = kListOf<int, 4, 6, 6, 6, 4, 4>};

inline constexpr std::array kSsdLiteSizes = {0.2F, 0.35F, 0.5F, 0.65F, 0.8F, 0.95F, 1.0F};
inline constexpr AnchorFamily kSsdLiteAnchors{.rule = ShapeRule::kSsd,
                                              .spacing = Spacing::kEven,
                                              .cell_offset = 0.5F,
                                              .strides = kListOf<int, 16, 32, 64, 128, 256, 512>,
                                              .anchor_sizes = kSsdLiteSizes,
                                              .aspect_ratios = kSsdRatios};

// Four strides, in three steps to each octave.
inline constexpr auto kEfficientDetSizes = [] {
  constexpr std::array kSteps = {1.0, 1.2599210498948732, 1.5874010519681994};
  std::array<float, kFiveStrides.size() * kSteps.size()> sizes{};
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = static_cast<float>(4 * kFiveStrides[i / kSteps.size()] * kSteps[i % kSteps.size()]);
  }
  return sizes;
}();
inline constexpr std::array kEfficientDetRatios = {1.0F, 0.5F, 2.0F};
inline constexpr AnchorFamily kEfficientDetAnchors{.rule = ShapeRule::kPlain,
                                                   .spacing = Spacing::kEven,
                                                   .cell_offset = 0.5F,
                                                   .strides = kFiveStrides,
                                                   .anchor_sizes = kEfficientDetSizes,
                                                   .aspect_ratios = kEfficientDetRatios};

inline constexpr auto kRetinaFaceSizes = std::to_array<float>({16, 32, 64, 128, 256, 512});
inline constexpr std::array kSquare = {1.0F};
inline constexpr AnchorFamily kRetinaFaceAnchors{.rule = ShapeRule::kPlain,
                                                 .cell_offset = 0.5F,
                                                 .strides = kThreeStrides,
                                                 .anchor_sizes = kRetinaFaceSizes,
                                                 .aspect_ratios = kSquare};

}  // namespace aftermath::detection

#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/schema.h"
#include "tests/fuzz/choices.h"
#include "tests/support/tensor.h"

namespace aftermath::fuzz {

using Sizes = std::vector<int64_t>;

inline constexpr int64_t kMostElements = 1 << 15;
struct TooLarge : std::exception {};

// Makes one request's sizes, tensors and parameters. In a wild request any of them may be extreme or wrong.
class Builder : public Choices {
 public:
  Builder(std::string_view op, std::string_view input);

  test::Request request;

  [[nodiscard]] bool is_wild() const { return is_wild_; }

  // Mostly from 1 to `usual`. A huge size is possible beside an empty axis.
  int64_t Size(int usual);

  bool Flag(const std::string& name, int one_in = 2);
  int64_t Set(const std::string& name, int64_t value);
  std::string SetName(const std::string& name, const std::string& value);
  void SetReal(const std::string& name, double value) { request.parameters[name] = value; }

  // `ends` has the highest value of each column in turn, or IndexBelow() for whole numbers.
  void Floats(const std::string& name, const Sizes& sizes, const std::vector<float>& ends);
  // Likewise, but only a wild request has negative ones.
  void Positives(const std::string& name, const Sizes& sizes, const std::vector<float>& ends);
  void Integers(const std::string& name, const Sizes& sizes, int64_t lowest, int64_t end);
  // [parts], which add up to `total` unless the request is wild.
  void Counts(const std::string& name, int64_t parts, int64_t total);

  // Any of the operator's, so a new one is tried as soon as it is there. Only a wild request keeps those that the
  // operator refuses.
  void SetSomeParameters();

 private:
  float Real();
  int64_t Integer();
  Parameter ValueFor(const Field& field);
  void FloatsFrom(float lowest, const std::string& name, const Sizes& sizes, const std::vector<float>& ends);
  template <class T, class Scale>
  std::vector<T> Elements(const Sizes& sizes, const Scale& scale, T (Builder::*odd_value)());

  bool is_wild_;
};

inline float IndexBelow(int64_t count) { return -static_cast<float>(count); }

Sizes Join(Sizes first, const Sizes& second);
Sizes Maps(int64_t images, int64_t channels, int64_t height, int64_t width, bool channels_last);

// The images' sizes, the input's, and at times the images' rectangles.
void AddPlacement(Builder& builder, int64_t images);
void AddMaskFormat(Builder& builder);
// At times, another way to suppress.
void AddSuppression(Builder& builder);

void BuildNms(Builder& builder);
void BuildDetect(Builder& builder);
void BuildInstanceMasks(Builder& builder);
void BuildMergeBoxes(Builder& builder);
void BuildKeypoints(Builder& builder);
void BuildPanopticMerge(Builder& builder);
void BuildPanopticDeeplab(Builder& builder);
void BuildPanopticQueries(Builder& builder);
void BuildSemanticMap(Builder& builder);
void BuildPooling(Builder& builder);
void BuildMaskTargets(Builder& builder);
void BuildRotated(Builder& builder);

}  // namespace aftermath::fuzz

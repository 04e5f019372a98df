// .npy and .npz files. Every message names the file.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/array.h"

struct zip;

namespace aftermath::cli {

// Tells the two formats apart by their contents. An archive's arrays are read only when asked for.
class NumpyFile {
 public:
  explicit NumpyFile(std::string path);

  // An archive's arrays in the order they were saved, or one empty name for an .npy file.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  // "PATH", or "PATH:NAME" within an archive.
  [[nodiscard]] std::string Label(const std::string& name) const;
  [[nodiscard]] Array Read(const std::string& name) const;

 private:
  void OpenArchive();

  std::string path_;
  std::vector<std::string> names_;
  std::optional<Array> only_array_;
  std::shared_ptr<zip> archive_;
};

void WriteNpy(const std::string& path, const client::Tensor& tensor);
void WriteNpz(const std::string& path, const client::Outputs& outputs);

}  // namespace aftermath::cli

#include "client/cli/file.h"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <random>
#include <utility>

#include "client/cli/failure.h"

namespace aftermath::cli {

File OpenFile(const std::string& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) FailWithErrno();
  return file;
}

void CloseFile(File file) {
  if (std::fclose(file.release()) != 0) FailWithErrno();
}

size_t ReadSome(FILE* file, std::span<std::byte> into) {
  const size_t read = std::fread(into.data(), 1, into.size(), file);
  if (std::ferror(file) != 0) FailWithErrno();
  return read;
}

std::string ReadFile(const std::string& path) {
  const File file = OpenFile(path, "rb");
  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const size_t read = ReadSome(file.get(), std::as_writable_bytes(std::span(block)))) {
    contents.append(block.data(), read);
  }
  return contents;
}

void ReplaceFile(const std::string& path, const std::function<void(const std::string& draft)>& write) try {
  namespace fs = std::filesystem;
  const fs::file_status old = fs::status(path);
  if (fs::exists(old) && !fs::is_regular_file(old)) return write(path);
  if (fs::exists(old) && access(path.c_str(), W_OK) != 0) FailWithErrno();
  fs::path target = path;
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);

  const std::string draft = target.parent_path() / fmt::format(".aftermath-{:08x}", std::random_device()());
  CloseFile(OpenFile(draft, "wbx"));
  const std::unique_ptr<const char, int (*)(const char*)> remover(draft.c_str(), unlink);
  // A file system without permissions refuses this, which is no loss.
  if (std::error_code ignored; fs::exists(old)) fs::permissions(draft, old.permissions(), ignored);
  write(draft);
  // Some file systems report a full disk only when the data is flushed.
  if (fsync(fileno(OpenFile(draft, "ab").get())) != 0) FailWithErrno();
  fs::rename(draft, target);
} catch (const std::filesystem::filesystem_error& error) {
  Fail("{}", error.code().message());
}

void WriteFile(const std::string& path, std::initializer_list<std::span<const std::byte>> parts) {
  ReplaceFile(path, [&](const std::string& draft) {
    File file = OpenFile(draft, "wb");
    for (const auto part : parts) {
      if (!part.empty() && std::fwrite(part.data(), part.size(), 1, file.get()) != 1) FailWithErrno();
    }
    CloseFile(std::move(file));
  });
}

}  // namespace aftermath::cli

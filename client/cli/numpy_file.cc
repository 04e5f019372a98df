#include "client/cli/numpy_file.h"

#include <fmt/ranges.h>
#include <zip.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "client/cli/failure.h"
#include "client/cli/file.h"
#include "client/cli/npy.h"

namespace aftermath::cli {
namespace {

constexpr std::string_view kMemberSuffix = ".npy";
constexpr char kZipMagic = 'P';

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

Archive OpenZip(const std::string& path, int flags) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (archive) return archive;
  if ((flags & ZIP_RDONLY) == 0) FailWithErrno();
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  Fail("is truncated, or is not a file that numpy.savez wrote ({})", reason);
}

Array ReadMember(zip_t* archive, const std::string& member) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen(archive, member.c_str(), 0), zip_fclose);
  if (!file) Fail("{}", zip_strerror(archive));
  return ReadNpy([&](std::span<std::byte> into) {
    const zip_int64_t read = zip_fread(file.get(), into.data(), into.size());
    // A read that ends in an error may still return the bytes before it.
    if (read < 0 || zip_error_code_zip(zip_file_get_error(file.get())) != ZIP_ER_OK) {
      Fail("is damaged ({})", zip_file_strerror(file.get()));
    }
    return static_cast<size_t>(read);
  });
}

void AddMember(zip_t* archive, const std::string& name, std::string& header, const client::Tensor& tensor) {
  auto* elements = reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(tensor.bytes().data()));
  const zip_buffer_fragment_t parts[] = {{reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
                                         {elements, tensor.bytes().size()}};
  zip_source_t* source = zip_source_buffer_fragment(archive, parts, tensor.size() > 0 ? 2 : 1, /*freep=*/0);
  const zip_int64_t index = zip_file_add(archive, (name + std::string(kMemberSuffix)).c_str(), source, 0);
  if (index < 0) {
    zip_source_free(source);
    Fail("{}", zip_strerror(archive));
  }
  zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);  // As numpy.savez does.
}

void WriteArchive(const std::string& path, const client::Outputs& outputs) {
  std::deque<std::string> headers;  // Read only when the archive closes.
  Archive archive = OpenZip(path, ZIP_CREATE | ZIP_TRUNCATE);
  for (const auto& [name, tensor] : outputs) {
    AddMember(archive.get(), name, headers.emplace_back(NpyHeader(tensor)), tensor);
  }
  if (zip_close(archive.get()) != 0) Fail("{}", zip_strerror(archive.get()));
  std::ignore = archive.release();
}

}  // namespace

NumpyFile::NumpyFile(std::string path) : path_(std::move(path)) {
  About(path_, [&] {
    const File file = OpenFile(path_, "rb");
    if (std::ungetc(std::fgetc(file.get()), file.get()) == kZipMagic) return OpenArchive();
    only_array_ = ReadNpy([&](std::span<std::byte> into) { return ReadSome(file.get(), into); });
    names_.emplace_back();
  });
}

void NumpyFile::OpenArchive() {
  archive_ = OpenZip(path_, ZIP_RDONLY);
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    const char* name = zip_get_name(archive_.get(), index, 0);
    const std::string_view member = name == nullptr ? "" : name;
    if (member.ends_with("/data.pkl")) Fail("is a pickle from torch.save; use numpy.save(path, tensor.cpu().numpy())");
    if (member.ends_with(kMemberSuffix)) names_.emplace_back(member.substr(0, member.size() - kMemberSuffix.size()));
  }
  if (names_.empty()) Fail("holds no arrays");
}

std::string NumpyFile::Label(const std::string& name) const { return archive_ ? path_ + ":" + name : path_; }

Array NumpyFile::Read(const std::string& name) const {
  if (std::ranges::count(names_, name) != 1) {
    if (only_array_) Fail("{}: holds one array, which has no name", path_);
    Fail("{}: expected one array named {}; it holds {}", path_, name, fmt::join(names_, ", "));
  }
  if (only_array_) return *only_array_;
  return About(Label(name), [&] { return ReadMember(archive_.get(), name + std::string(kMemberSuffix)); });
}

void WriteNpy(const std::string& path, const client::Tensor& tensor) {
  About(path, [&] {
    const std::string header = NpyHeader(tensor);
    WriteFile(path, {std::as_bytes(std::span(header)), tensor.bytes()});
  });
}

void WriteNpz(const std::string& path, const client::Outputs& outputs) {
  About(path, [&] { ReplaceFile(path, [&](const std::string& draft) { WriteArchive(draft, outputs); }); });
}

}  // namespace aftermath::cli

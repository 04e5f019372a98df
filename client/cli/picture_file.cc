#include <png.h>
#include <turbojpeg.h>

#include <memory>

#include "client/cli/canvas.h"
#include "client/cli/failure.h"
#include "client/cli/file.h"

namespace aftermath::cli {
namespace {

static_assert(sizeof(Color) == 3, "the codecs read and write a canvas in place");

Canvas DecodePng(const std::string& bytes) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_image*)> release(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()) == 0) Fail("is damaged ({})", png.message);
  png.format = PNG_FORMAT_RGB;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Canvas canvas(png.width, png.height, {255, 255, 255});  // What shows through transparent pixels.
  if (png_image_finish_read(&png, nullptr, &canvas.at(0, 0), 0, nullptr) == 0) Fail("is damaged ({})", png.message);
  return canvas;
}

Canvas DecodeJpeg(const std::string& bytes) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int result) {
    if (result != 0) Fail("cannot be decoded ({})", tjGetErrorStr2(decoder.get()));
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  int width = 0;
  int height = 0;
  int unused = 0;
  check(tjDecompressHeader3(decoder.get(), data, bytes.size(), &width, &height, &unused, &unused));
  Canvas canvas(width, height);
  check(tjDecompress2(decoder.get(), data, bytes.size(), &canvas.at(0, 0).red, width, 0, height, TJPF_RGB, 0));
  return canvas;
}

}  // namespace

Canvas ReadPicture(const std::string& path) {
  return About(path, [&] {
    const std::string bytes = ReadFile(path);
    if (bytes.starts_with("\x89PNG")) return DecodePng(bytes);
    if (bytes.starts_with("\xff\xd8")) return DecodeJpeg(bytes);
    Fail("is neither a PNG nor a JPEG file");
  });
}

void WritePng(const std::string& path, const Canvas& canvas) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = canvas.width();
  png.height = canvas.height();
  png.format = PNG_FORMAT_RGB;
  if (png_image_write_to_file(&png, path.c_str(), 0, &canvas.at(0, 0), 0, nullptr) == 0) {
    Fail("{}: {}", path, png.message);
  }
}

}  // namespace aftermath::cli

#include "client/cli/picture_file.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <csetjmp>
#include <memory>
#include <string_view>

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
    // Some phones write files that draw a warning, and decode all the same.
    if (result != 0 && tjGetErrorCode(decoder.get()) == TJERR_FATAL)
      Fail("cannot be decoded ({})", tjGetErrorStr2(decoder.get()));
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

// A PNG's Exif data, with the marker that it has in a JPEG. The file has been decoded once, so it is sound.
std::string ExifOfPng(std::string& bytes) {
  const File file(fmemopen(bytes.data(), bytes.size(), "rb"), std::fclose);
  const auto ignore_warning = [](png_structp, png_const_charp) {};
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, ignore_warning);
  png_infop info = png_create_info_struct(png);
  std::string exif("Exif\0\0", 6);
  if (file && info != nullptr && setjmp(png_jmpbuf(png)) == 0) {  // NOLINT(*-setjmp-longjmp): how libpng fails.
    png_init_io(png, file.get());
    png_read_info(png, info);
    png_uint_32 size = 0;
    png_bytep data = nullptr;
    if (png_get_eXIf_1(png, info, &size, &data) != 0) exif.append(data, data + size);
  }
  png_destroy_read_struct(&png, &info, nullptr);
  return exif;
}

// Exif's number for how the pixels are stored, where 1 is upright. `bytes` are a JPEG file or its Exif block.
int OrientationOf(std::string_view bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Photo Upright(const Canvas& stored, int orientation) {
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transpose = orientation >= 5 && orientation <= 8;
  Canvas upright(transpose ? stored.height() : stored.width(), transpose ? stored.width() : stored.height());
  for (int y = 0; y < stored.height(); ++y) {
    for (int x = 0; x < stored.width(); ++x) {
      (transpose ? upright.at(y, x) : upright.at(x, y)) =
          stored.at(mirror_x ? stored.width() - 1 - x : x, mirror_y ? stored.height() - 1 - y : y);
    }
  }
  return {std::move(upright), transpose};
}

}  // namespace

Photo ReadPhoto(const std::string& path, bool upright) {
  return About(path, [&] {
    std::string bytes = ReadFile(path);
    const bool is_png = bytes.starts_with("\x89PNG");
    if (!is_png && !bytes.starts_with("\xff\xd8")) Fail("is neither a PNG nor a JPEG file");
    Canvas stored = is_png ? DecodePng(bytes) : DecodeJpeg(bytes);
    if (!upright) return Photo{std::move(stored)};
    return Upright(stored, is_png ? OrientationOf(ExifOfPng(bytes)) : OrientationOf(bytes));
  });
}

void WritePng(const std::string& path, const Canvas& canvas) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = canvas.width();
  png.height = canvas.height();
  png.format = PNG_FORMAT_RGB;
  About(path, [&] {
    ReplaceFile(path, [&](const std::string& draft) {
      File file = OpenFile(draft, "wb");
      if (png_image_write_to_stdio(&png, file.get(), 0, &canvas.at(0, 0), 0, nullptr) == 0) {
        if (std::ferror(file.get()) != 0) FailWithErrno();
        Fail("{}", png.message);
      }
      CloseFile(std::move(file));
    });
  });
}

}  // namespace aftermath::cli

#include "server/flags.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <functional>
#include <stdexcept>
#include <string>

namespace aftermath::server {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

template <class... Args>
[[noreturn]] void Refuse(std::string_view text, fmt::format_string<Args...> expected, Args&&... args) {
  throw std::invalid_argument(
      fmt::format("got '{}'; expected {}", text, fmt::format(expected, std::forward<Args>(args)...)));
}

// -1 unless the whole text is a number.
int64_t ToNumber(std::string_view text) {
  int64_t number = -1;
  return std::from_chars(text.begin(), text.end(), number).ptr == text.end() ? number : -1;
}

bool IsSize(const Setting& setting) { return setting.flag.ends_with("bytes"); }

void SetNumber(const Setting& setting, const std::string& text) {
  std::string digits = text;
  try {
    if (IsSize(setting)) CLI::AsSizeValue(/*kb_is_1000=*/true)(digits);
  } catch (const CLI::ValidationError&) {
    digits.clear();
  }
  setting.value = ToNumber(digits);
  if (setting.value >= setting.lowest && setting.value <= setting.highest) return;
  Refuse(text, "{} to {}{}", setting.lowest, setting.highest, IsSize(setting) ? " bytes, or a size such as 64MiB" : "");
}

void SetDevice(Config& config, const std::string& text) {
  constexpr std::string_view kNumberedGpu = "cuda:";
  if (text == "auto") return;
  config.device = text == "cpu" ? Device::kCpu : Device::kCuda;
  if (text == "cpu" || text == "cuda") return;
  const int64_t gpu = text.starts_with(kNumberedGpu) ? ToNumber(text.substr(kNumberedGpu.size())) : -1;
  if (gpu < 0 || gpu > INT32_MAX) Refuse(text, "auto, cpu, cuda or cuda:N");
  config.gpu = static_cast<int>(gpu);
}

std::string VariableOf(std::string_view flag) {
  std::string variable = "AFTERMATH_";
  for (const unsigned char letter : flag) variable += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return variable;
}

// `set` does the checking, since CLI11 would silently ignore a variable that one of its validators refuses.
template <class Value = std::string>
CLI::Option* AddFlag(CLI::App& app, std::string_view flag, std::string_view help,
                     const std::type_identity_t<std::function<void(const Value&)>>& set) {
  const std::string variable = VariableOf(flag);
  const auto checked_set = [=](const Value& value) {
    try {
      set(value);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("--{} (or {}): {}", flag, variable, error.what()));
    }
  };
  return app.add_option_function<Value>(fmt::format("--{}", flag), checked_set, std::string(help))->envname(variable);
}

void AddSetting(CLI::App& app, const Setting& setting) {
  CLI::Option* option =
      AddFlag(app, setting.flag, setting.help, [setting](const std::string& text) { SetNumber(setting, text); });
  option->type_name(IsSize(setting) ? "SIZE" : "N")->group("Limits and resources");
  if (setting.value < setting.lowest) return;  // Automatic.
  option->default_str(IsSize(setting) ? fmt::format("{}MiB", setting.value / kMebibyte)
                                      : fmt::to_string(setting.value));
}

// `names` are those of the enumeration's values, in order.
template <class Enum>
void AddChoice(CLI::App& app, std::string_view flag, std::string_view help, Enum& value,
               const std::vector<std::string>& names) {
  const auto set = [&value, names](const std::string& text) {
    const auto found = std::ranges::find(names, text);
    if (found == names.end()) Refuse(text, "one of {}", fmt::to_string(fmt::join(names, ", ")));
    value = static_cast<Enum>(found - names.begin());
  };
  AddFlag(app, flag, help, set)
      ->type_name(CLI::detail::join(names, "|"))
      ->default_str(names.at(static_cast<size_t>(value)));
}

void AddFile(CLI::App& app, std::string_view flag, std::string_view help, std::string& path) {
  AddFlag(app, flag, help, [&path](const std::string& text) { path = text; })->type_name("FILE");
}

void AddListeners(CLI::App& app, Config& config) {
  const auto set_listen = [&](const std::vector<std::string>& addresses) {
    config.listen.clear();
    for (const std::string& address : addresses) config.listen.push_back(wire::Address::Parse(address));
  };
  AddFlag<std::vector<std::string>>(app, "listen", "host:port or unix:PATH. May be repeated", set_listen)
      ->take_all()
      ->delimiter(',')
      ->type_name("ADDRESS")
      ->default_str(std::string(wire::kDefaultAddress));
  AddFlag(app, "http-listen", "Serves /metrics, /livez and /readyz there, in plain HTTP", [&](const std::string& text) {
    config.http_listen = wire::Address::Parse(text);
    if (config.http_listen->is_unix()) Refuse(text, "host:port");
  })->type_name("HOST:PORT");
  AddFile(app, "tls-cert", "The server's certificate chain, which turns on TLS for every TCP listener",
          config.tls.cert);
  AddFile(app, "tls-key", "The certificate's private key", config.tls.key);
  AddFile(app, "tls-client-ca", "Admits only clients with a certificate from one of these authorities", config.tls.ca);
  app.add_flag("--allow-plaintext", config.allow_plaintext, "Lets --listen reach beyond loopback without TLS")
      ->envname(VariableOf("allow-plaintext"));
}

void AddLogging(CLI::App& app, LogOptions& log) {
  AddChoice(app, "log-level", "The least that is logged", log.level, {"debug", "info", "warning", "error"});
  AddChoice(app, "log-format", "The form of each line", log.format, {"text", "json"});
  AddChoice(app, "log-requests", "The requests that get a line each", log.requests, {"none", "failed", "all"});
}

}  // namespace

std::optional<Config> ParseFlags(int argc, char** argv) {
  Config config;
  CLI::App app("Serves the post-processing of vision models over gRPC, on a GPU or the CPU.", "aftermath-server");
  app.set_version_flag("--version", AFTERMATH_VERSION);
  app.option_defaults()->take_last();

  AddListeners(app, config);
  AddFlag(app, "device", "auto, cpu, cuda or cuda:N", [&](const std::string& text) {
    SetDevice(config, text);
  })->default_str("auto");
  AddFlag(app, "shared-memory-folder", "Where the files of shared regions lie", [&](const std::string& text) {
    config.shared_memory_folder = text;
  })->default_str(config.shared_memory_folder);
  AddFile(app, "presets", "A JSON file that gives names to operators with their parameters", config.presets);
  AddLogging(app, config.log);
  for (const Setting& setting : Settings(config)) AddSetting(app, setting);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  }
  Complete(config);
  return config;
}

}  // namespace aftermath::server

// The aftermath command: a subcommand for each operator of the API, built from its descriptors.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/command.h"
#include "client/cli/draw.h"
#include "client/cli/failure.h"
#include "client/cli/gather.h"
#include "client/cli/print.h"
#include "proto/wire/tuning.h"

namespace aftermath::cli {
namespace {

using client::Field;

constexpr int kFailed = 1;
constexpr int kMisused = 2;

constexpr const char* kServerVariable = "AFTERMATH_SERVER";
constexpr const char* kInputsHelp =
    "An input is FILE.npy, FILE.npz, FILE.npz:NAME, or JSON such as '[[0,0,10,10]]'.\n"
    "An input with levels is A.npy,B.npy,C.npy, or in an .npz the arrays head.0, head.1 and so on.\n"
    "A list is such as 0,2,11..18, or a file too.";

struct Settings {
  std::string server{wire::kDefaultAddress};
  double timeout_seconds = std::chrono::duration<double>(client::Options{}.timeout).count();
  bool wait = false;
  bool use_tls = false;
  client::Tls tls;
  std::string traceparent;
  Invocation invocation;

  // CLI11's envname would let a subcommand's variable override an option that came before the subcommand.
  void ReadVariables() {
    std::string tls_switch = "false";
    for (const auto& [name, value] : {std::pair{kServerVariable, &server},
                                      {"AFTERMATH_CLIENT_TLS", &tls_switch},
                                      {"AFTERMATH_CLIENT_TLS_CA", &tls.ca},
                                      {"AFTERMATH_CLIENT_TLS_CERT", &tls.cert},
                                      {"AFTERMATH_CLIENT_TLS_KEY", &tls.key},
                                      {"AFTERMATH_CLIENT_TLS_SERVER_NAME", &tls.server_name},
                                      {"TRACEPARENT", &traceparent}}) {
      if (const char* text = std::getenv(name); text != nullptr && *text != 0) *value = text;
    }
    use_tls = tls_switch == "true";
    if (!use_tls && tls_switch != "false") Fail("AFTERMATH_CLIENT_TLS: got '{}'; expected true or false", tls_switch);
  }

  [[nodiscard]] client::Client Connect() const {
    const std::chrono::duration<double> timeout(timeout_seconds);
    client::Options options{std::chrono::ceil<std::chrono::milliseconds>(timeout), wait};
    if (use_tls || !(tls.ca + tls.cert + tls.key + tls.server_name).empty()) options.tls = tls;
    options.traceparent = [this] { return traceparent; };
    return client::Client(server, options);
  }
};

void Print(const std::string& text) {
  About("standard output", [&] {
    if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) FailWithErrno();
  });
}

CLI::Validator EndsWith(const std::vector<std::string>& suffixes) {
  const auto check = [suffixes](const std::string& path) -> std::string {
    if (std::ranges::any_of(suffixes, [&](const std::string& suffix) { return path.ends_with(suffix); })) return "";
    return "got " + path + "; expected a name that ends in " + CLI::detail::join(suffixes, " or ");
  };
  return {check, ""};
}

std::string TypeName(const Field& field) {
  if (field.is_input()) return "ARRAY";
  if (field.is_list) return "LIST";
  if (field.kind == Field::Kind::kEnum) return CLI::detail::join(field.choices, "|");
  if (field.kind == Field::Kind::kText) return "NAME";
  return field.kind == Field::Kind::kInt ? "INT" : "FLOAT";
}

void AddField(CLI::App& command, const Field& field, Invocation& invocation) {
  const auto keep = [&](const std::string& text) { invocation.fields[field.name] = text; };
  const std::string name = OptionName(field.name);
  CLI::Option* option =
      field.kind == Field::Kind::kBool
          ? command.add_flag_function(
                name, [keep](int64_t on) { keep(on > 0 ? "true" : "false"); }, field.comment)
          : command.add_option_function<std::string>(name, keep, field.comment)->type_name(TypeName(field));
  option->group(field.is_input() ? "Inputs" : "Parameters");
}

void AddDrawing(CLI::App& command, Invocation& invocation) {
  CLI::Option* draw = command.add_option("--draw", invocation.draw, "Draw the result; a batch goes to FILE-0.png, ...");
  draw->type_name("FILE.png")->check(EndsWith({".png"}));
  command
      .add_option("--image", invocation.images,
                  "The PNG or JPEG to draw on, once for each image. With an input size or image_rects it also gives "
                  "image_sizes")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->needs(draw);
  command.add_flag("--ignore-orientation", invocation.ignore_orientation,
                   "Take each --image as it is stored, for a model that did not see it upright");
  command.add_option("--names", invocation.names, "Class names: one a line, or YAML or JSON such as data.yaml")
      ->type_name("FILE");
}

void AddOperator(CLI::App& app, const client::Operator& op, Settings& settings) {
  Invocation& invocation = settings.invocation;
  CLI::App& command = *app.add_subcommand(op.name, op.summary)->group("Operators");
  if (const std::string dashed = OptionName(op.name).substr(2); dashed != op.name) command.alias(dashed);
  command.add_option("files", invocation.files, "An .npz gives inputs and parameters by name; .npy files, in order")
      ->type_name("FILE");
  command.add_option("-o,--output", invocation.outputs, "Save every output as FILE.npz, or one as [NAME=]FILE.npy")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->check(EndsWith({".npz", ".npy"}));
  if (CanDraw(op)) AddDrawing(command, invocation);
  for (const Field& field : op.fields) AddField(command, field, invocation);

  std::string footer = std::string(kInputsHelp) + "\n\n" + op.description + "\n\nOutputs:";
  for (const Field& output : op.outputs) footer += "\n  " + output.name + ": " + output.comment;
  command.footer(footer);
  command.callback([&] { Print(RunOperator(settings.Connect(), op, invocation)); });
}

void AddServerCommands(CLI::App& app, const Settings& settings) {
  app.add_subcommand("health", "Succeeds if the server is ready for requests.")->group("Server")->callback([&] {
    if (!settings.Connect().Serving()) Fail("the server at {} is starting or stopping", settings.server);
    Print(settings.invocation.json ? "{\"status\": \"SERVING\"}\n" : "SERVING\n");
  });
  app.add_subcommand("info", "The server's version, device, limits and presets.")->group("Server")->callback([&] {
    const client::ServerInfo info = settings.Connect().Info();
    Print(settings.invocation.json ? FormatJson(info) : FormatTable(info));
  });
}

void AddSharedOptions(CLI::App& command, Settings& settings) {
  constexpr double kYear = 365 * 24 * 3600;
  const std::string fallback = fmt::format("Default: ${}, or {}", kServerVariable, wire::kDefaultAddress);
  command.add_option("-s,--server", settings.server, "host:port or unix:PATH. " + fallback)->type_name("ADDRESS");
  command.add_option("--timeout", settings.timeout_seconds, fmt::format("Default: {}", settings.timeout_seconds))
      ->type_name("SECONDS")
      ->check(CLI::Range(0.001, kYear).description(""));
  command.add_flag("--wait", settings.wait, "Wait until the timeout for a server that is not up yet");
  command.add_flag("--json", settings.invocation.json, "Print JSON");
  const auto add_tls = [&](const std::string& name, const char* type, std::string& value, const std::string& help) {
    command.add_option(name, value, help)->type_name(type)->group("TLS");
  };
  command.add_flag("--tls", settings.use_tls, "Use TLS, as each option below does too")->group("TLS");
  add_tls("--tls-ca", "FILE", settings.tls.ca,
          "Who may sign the server's certificate. Default: the system's authorities");
  add_tls("--tls-cert", "FILE", settings.tls.cert, "The client's certificate, for a server that demands one");
  add_tls("--tls-key", "FILE", settings.tls.key, "That certificate's private key");
  add_tls("--tls-server-name", "NAME", settings.tls.server_name,
          "The name in the server's certificate. Default: its host");
}

// In CLI11's order, last first. An option may be spelled as its field is, with underscores.
std::vector<std::string> ReadArguments(int argc, char** argv) {
  std::vector<std::string> arguments(std::reverse_iterator(argv + argc), std::reverse_iterator(argv + 1));
  for (std::string& argument : arguments) {
    if (argument.starts_with("--")) std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  return arguments;
}

int Run(int argc, char** argv) {
  Settings settings;
  settings.ReadVariables();
  CLI::App app("Calls an Aftermath server. 'aftermath OPERATOR --help' describes an operator.", "aftermath");
  app.set_version_flag("--version", AFTERMATH_VERSION);
  app.require_subcommand(0, 1);
  for (const client::Operator& op : client::Operators()) AddOperator(app, op, settings);
  AddServerCommands(app, settings);
  AddSharedOptions(app, settings);
  for (CLI::App* command : app.get_subcommands(nullptr)) AddSharedOptions(*command, settings);
  try {
    app.parse(ReadArguments(argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisused;
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return kMisused;
}

}  // namespace
}  // namespace aftermath::cli

int main(int argc, char** argv) try {
  aftermath::wire::AvoidGrpcThreadHandOffs();
  return aftermath::cli::Run(argc, argv);
} catch (const std::exception& error) {
  fmt::print(stderr, "aftermath: {}\n", error.what());
  return aftermath::cli::kFailed;
}

#include <CLI/CLI.hpp>
#include <array>
#include <csignal>
#include <cstdlib>

#include "kernels/core/registry.h"
#include "proto/wire/tuning.h"
#include "tests/stress/proofs.h"

namespace aftermath::test {
namespace {

struct Proof {
  const char* name;
  void (*run)(const Settings&, Verdict&);
  const char* help;
};

constexpr std::array<Proof, 8> kProofs = {{
    {"coverage", ProveCoverage, "The other proofs have requests of every operator"},
    {"limits", ProveLimits, "Every limit refuses within 50 ms, under a memory cap"},
    {"growth", ProveGrowth, "Time and memory at ten times the benchmark's sizes"},
    {"overload", ProveOverload, "Ten times the load that the server can carry"},
    {"callers", ProveBadCallers, "Slow senders, slow readers, cancellations and killed clients"},
    {"neighbours", ProveNeighbours, "Small calls beside the heaviest requests that the limits allow"},
    {"deadlines", ProveDeadlines, "The heaviest requests can be stopped within 250 ms"},
    {"soak", ProveSoak, "Mixed requests over every transport, each answer checked"},
}};

int Main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Puts servers of its own under load and faults. Runs the proofs that are named, or all of them.");
  app.fallthrough();
  app.add_option("--device", settings.device, "The server's --device")->capture_default_str();
  app.add_option("--server-flag", settings.server_flags, "Another flag of the server: --server-flag=--slots=8")
      ->allow_extra_args(false);
  app.add_option("--requests", settings.requests, "Of the soak")->capture_default_str()->check(CLI::PositiveNumber);
  app.add_option("--clients", settings.clients, "Of the soak")->capture_default_str()->check(CLI::PositiveNumber);
  app.add_option("--seconds", settings.seconds,
                 "Of each load in overload and neighbours; the most for deadlines and the soak")
      ->check(CLI::PositiveNumber);
  std::vector<std::string> operators;
  for (const Operator& op : Operators()) operators.emplace_back(op.name);
  app.add_option("--operator", settings.operators, "Only this one's requests in growth, neighbours and deadlines")
      ->allow_extra_args(false)
      ->check(CLI::IsMember(operators));
  for (const Proof& proof : kProofs) app.add_subcommand(proof.name, proof.help);
  std::string address;
  app.add_option("--hold-everything", address)->group("");
  CLI11_PARSE(app, argc, argv);

  std::signal(SIGPIPE, SIG_IGN);
  wire::AvoidGrpcThreadHandOffs();
  wire::KeepFreedPages();
  if (!address.empty()) HoldEverything(address);

  Verdict verdict;
  for (const Proof& proof : kProofs) {
    if (!app.get_subcommands().empty() && !app.got_subcommand(proof.name)) continue;
    Say("\n== {}: {}", proof.name, proof.help);
    try {
      proof.run(settings, verdict);
    } catch (const std::exception& error) {
      verdict.Check(false, "{}", error.what());
    }
  }
  Say("\n{} checks failed.", verdict.failures());
  return verdict.failures() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace aftermath::test

int main(int argc, char** argv) { return aftermath::test::Main(argc, argv); }
